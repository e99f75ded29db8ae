"""aprender's `apr serve`."""
