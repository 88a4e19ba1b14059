"""Mining pipeline: filter runs, compute failure signatures, embed and cluster prompts, and select cases."""
