"""AMD's ATOM server."""

TITLE = "ATOM"
