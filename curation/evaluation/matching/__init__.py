"""Find or derive the result of a tool call from recordings, without importing Pydantic AI."""
