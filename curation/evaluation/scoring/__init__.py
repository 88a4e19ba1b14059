"""Score a trajectory on each axis."""
