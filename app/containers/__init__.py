"""Running an experiment as containers: the compose project, and what each container does first."""
