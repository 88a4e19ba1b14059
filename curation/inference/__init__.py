"""Local embedding models and their cache."""
