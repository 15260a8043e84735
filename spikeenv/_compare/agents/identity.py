"""Tells apart the functions and objects that `describe` knows only by name."""

import inspect
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from spikeenv._core.describe import describe
from spikeenv._core.spaces import is_built_in

_DEEPEST = 8


def identity(thing: Any, depth: int = _DEEPEST, in_callable: bool = False) -> Any:
    """`thing` as plain data, with the values that it holds, the same in every process.

    The lists, dicts and arrays that a callable holds are left out, since it may log into them.
    """
    deeper = partial(identity, depth=depth - 1, in_callable=in_callable or callable(thing))
    if isinstance(thing, os.PathLike):
        return os.fspath(thing)
    if not depth or is_built_in(thing) or inspect.isclass(thing) or inspect.ismodule(thing):
        return describe(thing)
    if isinstance(thing, Mapping):
        return {str(key): deeper(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [deeper(item) for item in thing]
    if isinstance(thing, partial):
        return deeper([thing.func, thing.args, thing.keywords])
    if inspect.ismethod(thing):
        return deeper([thing.__func__, thing.__self__])
    held = _captured(thing) if inspect.isfunction(thing) else getattr(thing, "__dict__", {})
    if in_callable or callable(thing):
        held = {name: value for name, value in held.items() if not _is_container(value)}
    return {"is": describe(thing), "holds": deeper(held)} if held else describe(thing)


def _captured(function: Any) -> dict[str, Any]:
    parameters, code = inspect.signature(function).parameters.values(), function.__code__
    held = {p.name: p.default for p in parameters if p.default is not p.empty}
    held |= inspect.getclosurevars(function).nonlocals
    if function.__name__ == "<lambda>":  # its name says nothing
        held["<words>"] = code.co_names, code.co_consts
    return held


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict | set) or bool(getattr(value, "ndim", 0))
