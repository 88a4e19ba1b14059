"""Decode byte streams into records."""
