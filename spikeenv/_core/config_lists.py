"""Lists of stages as configuration libraries hand them over."""

import sys
from collections.abc import Sequence
from typing import Any, TypeGuard


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether `value` is a sequence of items, and not text."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def from_omegaconf(value: object) -> object:
    """What an OmegaConf container was made from; anything else as it is.

    OmegaConf, and so Hydra, takes every dataclass that is put in a list apart into its fields.
    """
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is not None and omegaconf.OmegaConf.is_config(value):
        return omegaconf.OmegaConf.to_object(value)
    return value
