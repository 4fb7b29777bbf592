"""Deploying an experiment: keys, the compose project, and what its containers do first."""
