"""Reads users' tensors, on whatever device, as NumPy arrays. Imports no torch."""

import sys
from typing import Any


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor, which it cannot be unless torch has been imported."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def on_host(value: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    if not is_tensor(value):
        return value
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
