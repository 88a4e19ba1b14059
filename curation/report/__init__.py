"""Render reports as terminal text, Markdown, JUnit XML and self-contained HTML."""
