"""Sub-environments in worker processes."""
