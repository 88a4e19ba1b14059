"""Redaction of personal data and credentials, applied before anything is written."""
