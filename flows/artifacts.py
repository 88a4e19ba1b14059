"""Redacted Prefect artifacts."""

from prefect.artifacts import create_markdown_artifact

from curation.privacy.outputs import redact_output


def publish_artifact(markdown: str, key: str, description: str | None = None) -> None:
    """Redact `markdown` and `description`, and publish them as the artifact `key`."""
    create_markdown_artifact(redact_output(markdown), key, redact_output(description))
