"""Starting a run: simulated, on this machine, as a server or as a site."""
