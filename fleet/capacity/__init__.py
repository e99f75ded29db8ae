"""Say what fits, and how fast it runs, from model headers alone."""
