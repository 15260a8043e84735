"""Converts between an info for each env and Gymnasium's vector layout."""

from collections.abc import Mapping
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np

from spikeenv._core.aliases import Array, Info
from spikeenv._core.host import on_host


def merged(infos: Mapping[int, Info], rows: int) -> Info:
    """An array for each key, and under `_key` the mask of the rows that have it.

    Gymnasium's own helper takes a column's dtype from its first row, so that 0, 0.7 gives 0, 0.
    """
    result: Info = {}
    for key in dict.fromkeys(chain.from_iterable(infos.values())):
        column = {row: info[key] for row, info in infos.items() if key in info}
        mask = np.zeros(rows, bool)
        mask[slice(None) if len(column) == rows else list(column)] = True
        result[key], result[f"_{key}"] = _column(column, rows), mask
    return result


def _column(column: dict[int, Any], rows: int) -> Any:
    values = list(column.values())
    kinds = set(map(type, values))
    if len(column) == rows and kinds <= {int, float, bool}:  # most columns, at every step
        return np.array(values)
    if all(issubclass(kind, dict) for kind in kinds):
        return merged(column, rows)
    numbers = all(issubclass(kind, Number | np.bool_) for kind in kinds)
    if not numbers and (kinds != {np.ndarray} or len({value.shape for value in values}) > 1):
        return objects(column, rows)
    present = np.array(values)
    if len(column) == rows:
        return present
    full = np.zeros((rows, *present.shape[1:]), present.dtype)
    full[list(column)] = present
    return full


def objects(column: Mapping[int, Any], rows: int) -> Any:
    """An object array with None for the rows that have no value."""
    array = np.full(rows, None, object)
    for row, value in column.items():
        array[row] = value
    return array


def only_rows(info: Info, rows: Array) -> Info:
    """A copy of a vector env's info for the rows in this mask, with a mask for every key."""
    result: Info = {}
    for key, column in info.items():
        if key.startswith("_") and key[1:] in info:
            continue
        mask = rows & on_host(info.get(f"_{key}", True))
        if mask.any():
            if isinstance(column, dict):
                column = only_rows(column, mask)
            elif isinstance(column, list | tuple) and len(column) == len(rows):
                column = _column(
                    {row: column[row] for row in np.flatnonzero(mask).tolist()}, len(rows)
                )
            else:
                column = np.array(on_host(column))
                if column.shape[:1] == mask.shape:  # some envs also log figures of the whole batch
                    column[~mask] = None if column.dtype == object else 0
            result[key], result[f"_{key}"] = column, mask
    return result
