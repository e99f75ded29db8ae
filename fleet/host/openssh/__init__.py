"""Logging in as the operator's own ssh does: with Fabric where that is plain, else with ssh."""
