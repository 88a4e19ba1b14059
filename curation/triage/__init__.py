"""Rank runs by the risk that they went wrong, without a model call."""
