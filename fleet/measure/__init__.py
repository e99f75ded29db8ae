"""Probes, load, judging, ranking and the forecast, for every job that measures a server."""
