"""Checks the `preprocess` argument, before any env is made."""

from collections.abc import Mapping
from typing import Any

from spikeenv._core.arguments import is_list, one_of
from spikeenv._core.config_lists import from_omegaconf
from spikeenv._frames.presets import PRESETS
from spikeenv.temporal import TemporalStage


def checked_items(preprocess: object) -> tuple[Any, ...]:
    """`preprocess` as a flat tuple of preset names, stages, functions and dicts of such tuples."""
    preprocess = from_omegaconf(preprocess)
    if preprocess is None:
        return ()
    if is_list(preprocess):
        return tuple(item for part in preprocess for item in checked_items(part))
    if isinstance(preprocess, Mapping):
        if not preprocess:
            raise ValueError("preprocess={} would drop every part. Name the parts to keep.")
        return ({key: checked_items(part) for key, part in preprocess.items()},)
    if isinstance(preprocess, str) and preprocess == "fit":
        raise ValueError("In Python, stages are fitted by preprocess=spikeenv.fit_stages(env).")
    if isinstance(preprocess, str):
        one_of("preprocess", preprocess, ["tuned", *PRESETS])
    elif isinstance(preprocess, type):
        raise TypeError(f"preprocess got a class. Give an instance: {preprocess.__name__}(...).")
    elif isinstance(preprocess, TemporalStage):
        raise TypeError(f"{preprocess} keeps state over time. Give it as temporal=.")
    elif hasattr(preprocess, "encode") and callable(preprocess):
        raise TypeError(f"{preprocess} is an encoder. Give it as encoder=.")
    elif not callable(preprocess):
        raise TypeError(
            "preprocess must be a preset's name, a stage, a function, a list of these, a dict with "
            f"one for each part, or None; got {preprocess!r}."
        )
    return (preprocess,)
