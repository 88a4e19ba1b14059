"""Send golden sets and scores to Logfire and Langfuse."""
