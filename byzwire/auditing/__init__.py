"""Searches that see only a function's values: a minimiser, and attacks that audit a trained model."""
