"""Writes encoders and stages as Python."""

import ast
import inspect
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any, TypeAlias

_PUBLIC_MODULES = ("spikeenv", "spikeenv.encoders", "spikeenv.temporal", "spikeenv.preprocess")

# Objects, each with the name of a variable that holds it.
Variables: TypeAlias = list[tuple[object, str]]


def variables_holding(values: Iterable[object], namespace: Mapping[str, object]) -> Variables:
    """What a notebook calls these objects. Its numbered outputs begin with an underscore."""
    named = [(name, held) for name, held in list(namespace.items()) if not name.startswith("_")]
    return [(value, name) for value in values for name, held in named if held is value]


def literal(value: object) -> str | None:
    """`value` as a Python literal; None if it has none."""
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    text = json.dumps(value, ensure_ascii=False) if type(value) is str else repr(value)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None
    return text


class Spelling:
    """Spells objects, and collects what must stand above those lines."""

    def __init__(self, variables: Variables) -> None:
        self._variables = list(variables)
        self._modules: set[str] = set()
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._requests: list[str] = []

    def uses(self, module: str, name: str | None = None) -> None:
        """Import a module, or a name from one."""
        (self._names[module] if name else self._modules).add(name or module)

    def preamble(self) -> list[str]:
        """The imports, and a comment for each variable that the user must set."""
        modules = [f"import {module}" for module in sorted(self._modules)]
        each = sorted(self._names.items())
        names = [f"from {module} import {', '.join(sorted(own))}" for module, own in each]
        return [*modules, *names, "", *self._requests]

    def knows(self, value: object, expression: str) -> None:
        """Take note that `expression` gives `value`."""
        self._variables.append((value, expression))

    def variable(self, value: object, stand_in: str) -> str:
        """The variable that holds `value`. If none does, the user is asked to set `stand_in`."""
        for held, name in self._variables:
            if held is value:
                return name
        kind = type(getattr(value, "unwrapped", value)).__name__
        self._requests.append(f"# First set {stand_in} to the {kind} that the explorer was given.")
        self.knows(value, stand_in)
        return stand_in

    def of(self, value: Any, stand_in: str, original: Any = None) -> str:
        """A call that makes `value` again. One that holds more than literals is reached through
        the variable of the `original` whose settings were changed."""
        if call := self._constructor(value):
            return call
        original = value if original is None else original
        name = self.variable(original, stand_in)
        if original is value:
            return name
        old, new = (_literal_fields(version) for version in (original, value))
        changes = "".join(f", {key}={text}" for key, text in new.items() if text != old[key])
        self.uses("dataclasses")
        return f"dataclasses.replace({name}{changes})"

    def _constructor(self, value: Any) -> str | None:
        if not is_dataclass(value):
            return None
        kind, texts = type(value), _literal_fields(value)
        parameters = inspect.signature(kind).parameters
        if None in texts.values() or texts.keys() != parameters.keys():
            return None
        if kind.__module__.startswith("spikeenv."):
            homes = (m for m in _PUBLIC_MODULES if kind.__name__ in import_module(m).__all__)
            if (home := next(homes, None)) is None:
                return None
            self.uses(home, kind.__name__)
        elif kind.__qualname__ != kind.__name__:  # it is defined inside a function or a class
            return None
        elif kind.__module__ != "__main__":
            self.uses(kind.__module__, kind.__name__)
        given = (
            f"{k}={text}" for k, text in texts.items() if text != literal(parameters[k].default)
        )
        return f"{kind.__name__}({', '.join(given)})"


def _literal_fields(value: Any) -> dict[str, str | None]:
    return {f.name: literal(getattr(value, f.name)) for f in fields(value) if f.init}
