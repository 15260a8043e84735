"""Keeps Gymnasium from writing a spec that would not load."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from gymnasium.envs.registration import EnvSpec

from spikeenv._core.arguments import is_list


class SpecOfObjects(EnvSpec):
    """Gymnasium would write a dataclass as its bare fields, which are the same for many."""

    def to_json(self) -> str:
        raise TypeError(
            "This env's spec holds encoders, stages or rules, which JSON would lose. Use "
            "env.env.spec.to_json() for the env beneath, and keep spikeenv's arguments in code."
        )


def holds_dataclass(value: Any) -> bool:
    """Whether `value` is a dataclass, or a dict or list with one inside."""
    items = value.values() if isinstance(value, Mapping) else value if is_list(value) else ()
    return is_dataclass(value) or any(map(holds_dataclass, items))
