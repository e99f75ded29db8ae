"""What an operator asks for. Each package has a `job.py` that reads as its procedure."""
