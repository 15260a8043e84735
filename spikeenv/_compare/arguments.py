"""The arguments that `compare` and `compare_agents` share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from spikeenv._core.arguments import real_number, whole_number
from spikeenv._core.describe import describe
from spikeenv.encoders import Encoder


def seed_list(seeds: Any) -> list[int]:
    """A number of seeds, counting from 0, or a list of them."""
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return list(range(whole_number("seeds", seeds, 1)))
    listed = [whole_number("Each of seeds", seed) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must list one or more seeds, each once, got {listed}.")
    return listed


def noise_levels(drop: Any, jitter: Any) -> tuple[float, float]:
    """The chance that a spike is lost, and the deviation in ms by which it moves."""
    drop = real_number("drop", drop, minimum=0, maximum=1)
    return drop, real_number("jitter", jitter, minimum=0)


def by_name(argument: str, given: Any, name_of: Callable[[Any, list[Any]], str]) -> dict[str, Any]:
    """One item, a list or a dict, as a dict by distinct names."""
    if isinstance(given, Mapping):
        names, listed = [str(name) for name in given], list(given.values())
    else:
        several = isinstance(given, Iterable) and not (isinstance(given, str) or callable(given))
        listed = list(given) if several else [given]
        names = [name_of(item, listed) for item in listed]
    if not listed:
        raise ValueError(f"{argument} is empty. Give one or more.")
    seen: Counter[str] = Counter()
    named = {}
    for name, item in zip(names, listed, strict=True):
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = item
    return named


def encoder_name(encoder: Any, among: list[Any]) -> str:
    """The class's short name, with the settings in which it differs from others of its class."""
    kind = type(encoder)
    if isinstance(encoder, Mapping):
        return " + ".join(encoder_name(own, []) for own in encoder.values())
    if not isinstance(encoder, Encoder):
        return "Null" if encoder is None else str(getattr(encoder, "__name__", kind.__name__))
    mine, others = describe(encoder), [describe(other) for other in among if type(other) is kind]
    settings = [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in mine.items()
        if any(other[key] != value for other in others)
    ]
    return " ".join([kind.__name__.removesuffix("Encoder") or kind.__name__, *settings])
