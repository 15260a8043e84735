"""From frames and keys to spikes, and their stored and laid-out forms."""
