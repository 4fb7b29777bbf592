"""The experiment file: its schema, its reading and writing, and what must match between two copies."""
