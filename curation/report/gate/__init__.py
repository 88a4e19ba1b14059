"""Render a gate report as text, Markdown, JUnit XML or HTML."""
