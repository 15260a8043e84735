"""Measures what frames and spikes carry."""
