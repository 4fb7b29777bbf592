"""Vectors as they travel: messages, their bytes, their frames, and the gRPC options."""
