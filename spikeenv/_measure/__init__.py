"""Probes and fidelity, on arrays."""
