"""Answer tool calls that no recording covers with a model."""
