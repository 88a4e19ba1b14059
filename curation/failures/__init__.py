"""Track each failure group across versions, and write a brief for fixing it. Needs only the base install."""
