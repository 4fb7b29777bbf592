"""The parameter server. Its round logic does no I/O, and never knows who is Byzantine."""
