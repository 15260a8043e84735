"""Writes encoders and stages as Python."""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

from spikeenv import encoders, preprocess, temporal
from spikeenv._core.spaces import is_built_in
from spikeenv._frames.rules import EpisodeRules
from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv.encoders._callable import CallableEncoder
from spikeenv.temporal._chain import Chain

# Objects, each with an expression that gives it, such as a notebook's variable.
Variables: TypeAlias = Sequence[tuple[object, str]]

# Each name that a repr may hold, with its module and its value.
_PUBLIC = {
    name: (module.__name__, getattr(module, name))
    for module in (encoders, preprocess, temporal)
    for name in module.__all__
} | {"EpisodeRules": ("spikeenv", EpisodeRules), "inf": ("math", math.inf)}


def settings_of(value: Any) -> dict[str, Any]:
    """The arguments that made a dataclass; none if its constructor takes others.

    A function's window is whatever it returns, so that is no setting.
    """
    if not is_dataclass(value) or isinstance(value, CallableEncoder | PartEncoders):
        return {}
    settings = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return settings if settings.keys() == inspect.signature(type(value)).parameters.keys() else {}


class Spelling:
    """Spells objects, and collects the `preamble`: the lines that must stand above those."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self.preamble = {"import spikeenv", "from spikeenv import plot"}

    def variable(self, value: object, stand_in: str) -> str:
        """The variable that holds `value`. If none does, the user is asked to set `stand_in`."""
        for held, name in self._variables:
            if held is value:
                return name
        kind = type(getattr(value, "unwrapped", value)).__name__
        self.preamble.add(f"# First set {stand_in} to the {kind} that the explorer was given.")
        return stand_in

    def of(self, value: Any, stand_in: str, original: Any = None) -> str:
        """Its repr, if that makes `value` again. If not, it is reached through the variable of
        the `original` whose settings were changed."""
        value = value.stages if isinstance(value, Chain) else value  # the user wrote a list
        if isinstance(value, list | tuple) and not all(isinstance(v, int | float) for v in value):
            return f"[{', '.join(self.of(v, f'{stand_in}_{n}') for n, v in enumerate(value))}]"
        if isinstance(value, Mapping):
            spelt = (self.of(v, f"{stand_in}_{n}") for n, v in enumerate(value.values()))
            return f"{{{', '.join(map('{!r}: {}'.format, value, spelt))}}}"
        known, kind = dict(_PUBLIC), type(value)
        if settings_of(value) and not is_built_in(value):
            known[kind.__name__] = kind.__module__, kind
        with suppress(Exception):  # a user's repr may hold anything
            call = compile(repr(value), "", "eval")
            if eval(call, {name: known[name][1] for name in call.co_names}) == value:
                homes = ((known[name][0], name) for name in call.co_names)
                self.preamble |= {f"from {m} import {name}" for m, name in homes if m != "__main__"}
                return repr(value)
        name = self.variable(original or value, stand_in)
        old, new = settings_of(original or value), settings_of(value)
        changes = [f"{key}={self.of(v, key)}" for key, v in new.items() if v is not old[key]]
        if changes:
            self.preamble.add("import dataclasses")
        return f"dataclasses.replace({name}, {', '.join(changes)})" if changes else name
