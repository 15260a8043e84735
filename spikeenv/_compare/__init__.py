"""The two comparisons: of encoders, and of agents."""
