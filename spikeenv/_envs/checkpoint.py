"""The stored form of a state: plain data and tensors, for `torch.load(weights_only=True)`."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import torch

from spikeenv._core.describe import argument_to_add, differences

_FORMAT = "spikeenv-state"
_VERSION = 1


def to_checkpoint(config: dict[str, Any], state: Any) -> dict[str, Any]:
    """`state` with its format version and the configuration that it belongs to."""
    stored = {"format": _FORMAT, "version": _VERSION, "config": config, "state": state}
    return dict(_to_tensors(stored))


def check_envelope(
    stored: Any, kind: tuple[str, int], keys: Set[str], name: object, foreign: str
) -> None:
    """Refuse `stored` unless it has this format and version, and these keys."""
    format_name, version = kind
    if not isinstance(stored, Mapping) or stored.get("format") != format_name:
        raise ValueError(foreign)
    if stored.get("version") != version:
        raise ValueError(
            f"{name} has format version {stored.get('version')!r}, and this spikeenv reads "
            f"version {version}. Upgrade spikeenv."
        )
    if missing := keys - stored.keys():
        raise ValueError(f"{name} is damaged: it has no {' or '.join(sorted(missing))}.")


def from_checkpoint(stored: Any, config: dict[str, Any]) -> Any:
    """The state inside what `to_checkpoint` gave, if it belongs to an env with this `config`."""
    foreign = (
        "This is not the state of a spikeenv env. Give what state_dict() returned; read a file "
        "with torch.load(path) first."
    )
    check_envelope(stored, (_FORMAT, _VERSION), {"config", "state"}, "This state", foreign)
    if found := list(differences(saved := stored["config"], config)):
        raise ValueError(
            f"This state is from another configuration: {'; '.join(found[:3])}. Make the env "
            f"with the arguments that it had when it was saved.{argument_to_add(saved, config)}"
        )
    return _to_arrays(stored["state"])


def _to_tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return torch.from_numpy(np.array(value, order="C"))
    if type(value) is dict:
        return {_to_tensors(key): _to_tensors(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_to_tensors, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"This env cannot be saved: its state holds a {type(value).__name__}. Temporal states and "
        "reset options may hold only tuples, lists, dicts, arrays, numbers, strings and None."
    )


def _to_arrays(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True).copy()[()]
    if isinstance(value, dict):
        return {key: _to_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_to_arrays, value))
    return value
