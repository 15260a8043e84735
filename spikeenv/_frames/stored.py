"""Gives stored observations the path that live ones take."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Tuple

from spikeenv._core.aliases import Array
from spikeenv._core.blame import blamed
from spikeenv._core.host import on_host
from spikeenv._core.limits import check_size
from spikeenv._core.nested import children, joined, part_at, part_name, some_of, stacked
from spikeenv._core.spaces import as_declared
from spikeenv._frames.observer import Observer
from spikeenv._frames.pipeline import Pipeline

_VALUES_AT_ONCE = 2**22  # bounds what the stages hold between them


def process(observer: Observer, observations: Any, first: Any, keys: Array | None) -> Array:
    """The encoder's frames, `(N, ...)`, for N raw observations of one env, in their order."""
    pipeline, shape = observer.pipeline, observer.frame_space.shape
    batch, count = _as_batch(pipeline, observations)
    begins = np.zeros(count, bool) if first is None else np.array(on_host(first))
    if begins.shape != (count,) or not np.isin(begins, (0, 1)).all():
        raise ValueError(
            f"first must be {count} booleans, True where an episode begins, got {begins.dtype} of "
            f"shape {begins.shape}."
        )
    if keys is not None and keys.shape != (count,):
        raise ValueError(f"keys must be {count} integers, one an observation, got {keys.shape}.")
    check_size("The frames", {"observations": count, "values": math.prod(shape)}, 4)
    frames, begins = np.empty((count, *shape), np.float32), np.r_[True, begins[1:] == 1]
    # With no state to keep, observations in their order are as good as those of as many envs.
    widest = max(math.prod(pipeline.space.shape), math.prod(pipeline.input_space.shape or ()))
    at_once = (
        1 if observer.temporal or observer.carry else max(1, min(count, _VALUES_AT_ONCE // widest))
    )
    observer = observer.for_stored(at_once)
    for start in range(0, count, at_once):
        places = np.arange(start, min(start + at_once, count))
        readings = some_of(pipeline.input_space, batch, places)
        envs = None if len(places) == at_once else places - start
        observer.set_keys(places if keys is None else keys[places])
        try:
            frames[places] = observer.observe(readings, begins[places], envs)[1]
        except Exception as error:
            error.add_note(f"Raised by observation {start + (blamed(error) or 0)}.")
            raise
    return frames


def _as_batch(pipeline: Pipeline, observations: Any) -> tuple[Any, int]:
    """What the pipeline would have read, as Gymnasium's batch, and its length."""
    space = pipeline.context.space
    shapes = {"rgb": (*pipeline.context.screen, 3), "ram": (128,), None: space.shape}
    if shapes.get(pipeline.source, ()) != space.shape:
        raise ValueError(
            "This preset reads what a stored observation does not hold: the RAM, or to join the "
            "last two screens, the one before it. To read observations alone, live and stored, "
            "make the env with preprocess=[Axes('HWC'), 'binary'], or with 'crop84' or a -ram id."
        )
    try:
        if isinstance(observations, list) and children(space):
            observations = stacked(space, observations)
        batch = _on_host(space, observations)
        columns = {path: (leaf, part_at(batch, path)) for path, leaf in pipeline.leaves()}
        counts = {len(column) for _, column in columns.values()}
    except (LookupError, TypeError) as error:
        raise ValueError(
            f"observations must be a list of those of {space}, or hold each part as (N, ...)."
        ) from error
    for path, (leaf, column) in columns.items():
        wanted = space.shape if pipeline.source else leaf.shape
        if len(counts) > 1 or (wanted is not None and np.shape(column)[1:] != wanted):
            sizes = ", ".join(map(str, ("N", *(wanted or ()))))
            raise ValueError(
                f"{part_name(path)} must be stored as ({sizes}), with one N for all parts, got "
                f"shape {np.shape(column)}. For one observation, give a list of one."
            )
    return np.moveaxis(batch, -1, 1) if pipeline.source == "rgb" else batch, counts.pop()


def _on_host(space: Any, batch: Any) -> Any:
    """`batch` with arrays for its tensors and lists, and None for the parts that it lacks."""
    if parts := children(space):
        if isinstance(space, Tuple) and hasattr(batch, "shape"):  # (N, k): a column a part
            batch = tuple(np.moveaxis(np.asarray(on_host(batch)), 1, 0))
        if isinstance(batch, tuple) and len(batch) != len(parts):
            raise LookupError(f"There are {len(batch)} parts.")
        has = batch.keys() if hasattr(batch, "keys") else range(len(batch))
        return joined(
            space, [_on_host(s, batch[k]) if k in has else None for k, s in parts.items()]
        )
    if isinstance(batch, list) and isinstance(space, Box) and not hasattr(batch[0], "dtype"):
        return as_declared(batch, space)
    return batch if space.shape is None else np.asarray(on_host(batch))
