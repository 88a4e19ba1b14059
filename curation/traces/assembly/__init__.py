"""Assemble spans and model invocations into agent runs."""
