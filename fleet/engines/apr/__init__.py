"""aprender's `apr serve`."""

TITLE = "apr"
