"""Vectors as they travel: frames, their pacing, and the gRPC and Prometheus endpoints."""
