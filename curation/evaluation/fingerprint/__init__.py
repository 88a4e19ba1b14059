"""Hash everything that a trial depends on, so that a resumed evaluation can tell what changed."""
