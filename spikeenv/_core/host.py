"""Reads users' tensors, on whatever device, as NumPy arrays."""

from typing import Any

import torch


def on_host(value: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return value
