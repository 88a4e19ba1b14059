"""Observations within a run that suggest a wrong result, although the run raised no error."""
