"""A stand-in for ATOM. See standin.py."""
