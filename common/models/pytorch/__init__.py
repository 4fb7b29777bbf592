"""PyTorch modules. Importing any file here imports torch."""
