"""Reading, scaling and splitting the training data."""
