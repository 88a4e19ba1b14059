"""Parquet storage for redacted runs."""
