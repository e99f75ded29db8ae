"""Measure many candidate shapes of a service in one outage window."""
