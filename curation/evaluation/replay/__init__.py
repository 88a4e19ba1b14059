"""Run a target with its tool results replayed from a recording."""
