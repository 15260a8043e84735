"""What every layer uses: spaces, type aliases, and configurations as data."""
