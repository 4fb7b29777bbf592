"""What is kept on disk: checkpoints, keys and tables, and the safe way to write them."""
