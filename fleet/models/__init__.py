"""Model headers, read into one description."""
