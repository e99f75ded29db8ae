"""The built-in host: real sshd, systemd and llama-server on loopback."""
