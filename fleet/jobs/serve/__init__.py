"""Configure, launch and verify a model server."""
