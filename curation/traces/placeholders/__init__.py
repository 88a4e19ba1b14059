"""The formats of the placeholders in a redacted run. Merging runs needs them, as well as redaction."""
