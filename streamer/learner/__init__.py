"""A model in training: what it has learned, how it is stored, and whether it is fit to publish."""
