"""The arguments that `compare` and `compare_agents` share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from spikeenv._core.arguments import is_list, real_number, whole_number
from spikeenv._core.describe import describe
from spikeenv.encoders import Encoder


def _is_several(given: Any) -> bool:
    is_one = isinstance(given, str) or callable(given) or getattr(given, "ndim", 1) == 0
    return isinstance(given, Iterable) and not is_one


def seed_list(seeds: Any) -> list[int]:
    """A number of seeds, counting from 0, or a list of them."""
    if not _is_several(seeds):
        return list(range(whole_number("seeds", seeds, 1)))
    listed = [whole_number("Each of seeds", seed) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"seeds must list one or more seeds, each once, got {listed}.")
    return listed


def number_or_list(name: str, given: Any, **limits: Any) -> float | list[float]:
    """One number, or several from the least up."""
    if not _is_several(given):
        return real_number(name, given, **limits)
    if not (listed := sorted({real_number(name, each, **limits) for each in given})):
        raise ValueError(f"{name} is empty. Give a number, or a list of them.")
    return listed


def budget_list(budget: Any) -> list[float]:
    """No budget, one or several, as a list."""
    found = [] if budget is None else number_or_list("budget", budget, above=0)
    return found if isinstance(found, list) else [found]


def noise_levels(drop: Any, jitter: Any, read: Callable[..., Any] = real_number) -> tuple[Any, Any]:
    """The chance that a spike is lost, and the deviation in ms by which it moves."""
    return read("drop", drop, minimum=0, maximum=1), read("jitter", jitter, minimum=0)


def pipeline_options(pipelines: Any, shared: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each pipeline's own options over the `shared` ones, by name. None is one with no name."""
    if is_list(pipelines) and all(isinstance(p, str) for p in pipelines):
        pipelines = {preset: preset for preset in pipelines}
    if pipelines is not None and not (isinstance(pipelines, Mapping) and pipelines):
        raise TypeError(
            "pipelines must be a list of presets, or a dict from names to what preprocess takes or "
            f"to env options, as in {{'moving': {{'history_length': 1}}}}; got {pipelines!r}."
        )
    own_options = {
        str(name): choice if isinstance(choice, Mapping) else {"preprocess": choice}
        for name, choice in (pipelines or {"": {}}).items()
    }
    for key in shared:
        if all(key in own for own in own_options.values()):
            raise ValueError(
                f"Every pipeline has its own {key}, so {key}={shared[key]!r} would go unused. "
                "Leave it out here, or in one of the pipelines."
            )
    return {name: {**shared, **own} for name, own in own_options.items()}


def by_name(argument: str, given: Any, name_of: Callable[[Any, list[Any]], str]) -> dict[str, Any]:
    """One item, a list or a dict, as a dict by distinct names."""
    if isinstance(given, Mapping):
        names, listed = [str(name) for name in given], list(given.values())
    else:
        listed = list(given) if _is_several(given) else [given]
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
