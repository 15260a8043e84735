"""Tools that play an env to judge or fit its input."""
