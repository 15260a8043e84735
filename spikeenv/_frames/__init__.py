"""Left of the cut: the wrappers that turn one env into frames and keys. Imports no torch."""
