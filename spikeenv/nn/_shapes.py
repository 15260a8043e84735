"""The check that the input modules share."""

import torch


def check_values(module: torch.nn.Module, x: object, size: int) -> None:
    """Refuse `x` unless it is a tensor `(..., size)`. Broadcasting would hide a last axis of 1."""
    name = type(module).__name__
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"{name} takes a tensor, got {type(x).__name__}. Use torch.as_tensor(x).")
    if x.shape[-1:] != (size,):
        raise ValueError(
            f"This {name} takes (..., {size}), got shape {tuple(x.shape)}. Flatten each "
            "observation, and give its length as size."
        )
