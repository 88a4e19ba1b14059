"""Detect private values in text."""
