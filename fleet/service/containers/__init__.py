"""Docker and Podman containers: reading one, arms beside it, and the files that define it."""
