"""`spikeenv.compare` and its table."""
