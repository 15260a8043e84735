"""Argument checks whose errors name the argument and the fix. Imports no torch."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np


def _plain(value: object) -> object:
    """A NumPy scalar, or an array or tensor with no axes, as the Python value."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def whole_number(name: str, value: object, minimum: int = 0) -> int:
    """`value` as a plain int of at least `minimum`."""
    number = _plain(value)
    if isinstance(number, bool) or not isinstance(number, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if int(number) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}.")
    return int(number)


def real_number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    minimum: float = -math.inf,
    maximum: float = math.inf,
) -> float:
    """`value` as a plain finite float within the given bounds."""
    given = _plain(value)
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    number = float(given)
    if not (math.isfinite(number) and above < number and minimum <= number <= maximum):
        bounds = {"above": above, "at least": minimum, "at most": maximum}
        wanted = " and ".join(f"{word} {b:g}" for word, b in bounds.items() if math.isfinite(b))
        raise ValueError(f"{name} must be a finite number {wanted}".rstrip() + f", got {given}.")
    return number


def flag(name: str, value: object) -> bool:
    """`value` as a plain bool. Text is refused, since "False" would count as true."""
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether `value` is a list, a tuple or another sequence of items, as Hydra's configs give."""
    is_vector = isinstance(value, np.ndarray) and value.ndim == 1
    return is_vector or (isinstance(value, Sequence) and not isinstance(value, str | bytes))


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """`value`, which must be among `choices`."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} must be one of {listed}, got {value!r}.{did_you_mean(value, choices)}"
        )
    return str(value)


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence, led by a space, with the nearest spelling; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def set_fields(instance: object, **values: object) -> None:
    """Store checked values on a frozen dataclass, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
