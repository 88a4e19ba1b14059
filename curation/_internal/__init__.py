"""Shared utilities that are not public API."""
