"""Watching a run: bytes, times, losses and suspicion. Nothing here can move the model."""
