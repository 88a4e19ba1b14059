"""Render the HTML report of a golden set version."""
