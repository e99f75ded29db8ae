"""Reaching a host and acting on it: SSH, systemd, GPUs and the guarded window."""
