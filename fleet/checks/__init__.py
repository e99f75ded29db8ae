"""What every job holds a service to: rules, the flag gate, probes and "does it answer?"."""
