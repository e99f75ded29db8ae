"""AMD's ATOM server."""
