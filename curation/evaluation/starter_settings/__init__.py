"""Generate the commented curation.toml that `curation init` writes."""
