"""Configurations as plain data, for checkpoints and recordings to store and compare."""

from collections.abc import Iterator, Mapping
from dataclasses import Field, fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any

# The metadata of a field that a release lacked. At its default it is left out of a description, so
# that what the release stored still matches.
ADDED_LATER = {"spikeenv": "added later"}


def describe(value: Any) -> Any:
    """`value` as nested dicts, lists, strings, numbers and None.

    A dataclass becomes a "type" and the fields that its repr shows. Of a function or other object
    only the name stays.
    """
    if isinstance(value, Enum):
        return {"type": type(value).__name__, "member": value.name}
    if isinstance(value, partial):
        arguments = {"arguments": value.args, "keywords": value.keywords}
        return describe({"type": "partial", "function": value.func, **arguments})
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and torch's
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        shown = {
            f.name: describe(getattr(value, f.name)) for f in fields(value) if _is_stored(f, value)
        }
        if "type" in shown:
            shown["type_"] = shown.pop("type")
        return {**shown, "type": type(value).__name__}
    return {"type": getattr(value, "__name__", type(value).__name__)}


def _is_stored(field: Field[Any], instance: object) -> bool:
    is_left_out = field.metadata == ADDED_LATER and getattr(instance, field.name) == field.default
    return field.repr and not is_left_out


def differences(saved: Any, current: Any, name: str = "") -> Iterator[str]:
    """Where two descriptions differ, in words.

    A key that a description lacks counts as None.
    """
    if isinstance(saved, dict) and isinstance(current, dict):
        if saved.get("type") == current.get("type"):
            for key in {**saved, **current}:
                yield from differences(
                    saved.get(key), current.get(key), f"{name}.{key}".lstrip(".")
                )
            return
    elif isinstance(saved, list) and isinstance(current, list) and len(saved) == len(current):
        for index, pair in enumerate(zip(saved, current, strict=True)):
            yield from differences(*pair, name=f"{name}[{index}]")
        return
    if saved != current:
        yield f"{name} was {saved!r} and is {current!r} here"


def argument_to_add(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """A sentence, led by a space, if a stored env had a preset that the current one lacks."""
    stored, now = (config.get("rows", [config])[0] for config in (saved, current))
    was = stored.get("preprocess")
    if was == now.get("preprocess") or not isinstance(was, list) or list(map(type, was)) != [str]:
        return ""
    is_auto = was == ["binary"] and "game" in stored.get("env_kwargs", ())  # as Atari's is stored
    return f" Add preprocess={'auto' if is_auto else was[0]!r}."
