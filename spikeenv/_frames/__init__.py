"""From observations to frames and keys: the pipeline, presets and tables. Imports no torch."""
