"""Speed and memory, each beside a peer or floor measured in the same run."""
