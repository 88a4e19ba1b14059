"""Sources of trace records: files, S3 and service APIs. Parsing belongs to `curation.traces.formats`."""
