"""Compute a verdict from results and a baseline, without importing Pydantic AI."""
