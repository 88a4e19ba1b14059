"""Manual review: labeling cases, and publishing versions with the labels applied."""
