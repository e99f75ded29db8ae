"""Running what is there: logs, restart, start and stop, and the table of services."""
