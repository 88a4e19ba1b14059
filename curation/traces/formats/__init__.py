"""Parsers that convert one JSON record into spans or runs. I/O belongs to `curation.traces.sources`."""
