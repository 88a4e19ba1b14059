"""LLM judges: rubrics, prompts and panels."""
