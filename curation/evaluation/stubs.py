"""The value with which a stub defers to the recordings."""

USE_RECORDING = sentinel("USE_RECORDING")
"""Return this from a stub to answer the call as if the tool had no stub."""
