"""The `AgentRun` model and the code that parses traces into runs."""
