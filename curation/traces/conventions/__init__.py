"""Semantic conventions: the span attributes that each framework uses for agents, model requests and tool calls."""
