"""Every schema that fleet stores, on the controller or on a host, and the controller's store."""
