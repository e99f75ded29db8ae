"""Serving one model over several hosts, each of which runs one rank of the engine."""
