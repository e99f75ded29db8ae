"""One service on one host: what starts it, what it runs, and what it would run next."""
