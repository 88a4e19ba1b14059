"""Run an agent on a golden set, score each axis, and gate on the results."""
