"""The Gymnasium wrappers around one env. Imports no torch."""
