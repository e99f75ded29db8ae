"""Changing a service's definition as its owner would. Nothing here runs or touches a host."""
