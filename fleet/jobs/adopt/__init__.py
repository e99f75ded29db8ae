"""Writing the inventory entry for what already runs on a host."""
