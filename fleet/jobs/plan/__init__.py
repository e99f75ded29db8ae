"""Plan: what fits, from a model's headers alone."""
