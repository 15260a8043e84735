"""Follows a network's weights through torch's operators: transposed, cast, masked or joined."""

import enum
import re
import weakref
from functools import partial
from typing import Any, NamedTuple

from torch import Tag, Tensor, nn, strided
from torch.utils._pytree import tree_leaves


class Made(enum.IntEnum):
    """What a tensor was made from."""

    INPUT = 0  # or anything else that is not the network's
    NOTHING = 1  # as by zeros or eye
    INPUT_AND_WEIGHT = 2  # such as a plastic weight
    STORED = 3  # only what the network holds, which may be a neuron's state
    PARAMETERS = 4


class Origin(NamedTuple):
    """Of two factors, the weight is the one that is greater in the first two fields."""

    from_matrix: bool = False  # whether a parameter of two or more axes went into it
    made: Made = Made.INPUT
    layer: str = ""
    size: int = 0  # of the whole weight that it was made from
    source: int = 0  # and that one's id


_UNKNOWN = Origin()


class Weights:
    """Knows the origin of each tensor that was made from those of `network`.

    Attributes:
        layers: The names of the modules that hold a parameter of two or more axes.
        held: The tensors that the modules hold, by id.
    """

    def __init__(self, network: nn.Module) -> None:
        self._origins: dict[int, Origin] = {}  # by id: torch's weak dictionaries are slow
        self.held: dict[int, Tensor] = {}
        self._derived: dict[int, weakref.ref[Tensor]] = {}
        for path, module in network.named_modules():
            if type(module).__module__.startswith("spikeenv.nn."):
                continue
            name = re.sub(r"\.?\bparametrizations\..*", "", path)
            # A buffer may be a neuron's state, but a parametrization's only helps to make a weight.
            made = Made.STORED if name == path else Made.PARAMETERS
            for held in tensors_in(*tree_leaves(vars(module)), *module.buffers(False)):
                self.held[id(held)] = held
                origin = Origin(False, made, name, held.size().numel(), id(held))
                self._origins.setdefault(id(held), origin)
            for held in module.parameters(False):
                is_matrix = nn.parameter.is_lazy(held) or held.ndim > 1
                self.held[id(held)] = held
                origin = Origin(is_matrix, Made.PARAMETERS, name, held.size().numel(), id(held))
                self._origins[id(held)] = origin
        self.layers = [origin.layer for origin in self._origins.values() if origin.from_matrix]
        if not self.layers and not any(held.ndim for held in self.held.values()):
            raise ValueError(
                f"{type(network).__name__} has no weights to count. Give the module that holds "
                "them, before any quantizing or freezing."
            )

    def __getitem__(self, tensor: Tensor) -> Origin:
        return self._origins.get(id(tensor), _UNKNOWN)

    def knows_any(self, tensors: list[Tensor]) -> bool:
        """Whether any of them may be more than input."""
        return not self._origins.keys().isdisjoint(map(id, tensors))

    def is_own(self, tensor: Tensor) -> bool:
        """Whether only the network's own tensors went into this one, which is no single number."""
        return tensor.ndim > 0 and self[tensor].made >= Made.STORED

    def is_matrix(self, tensor: Tensor) -> bool:
        """The same, with two or more axes."""
        return tensor.ndim > 1 and self.is_own(tensor)

    def follow(self, func: Any, given: list[Tensor], result: Any) -> None:
        """Note what the `result` of the operator `func` was made from."""
        name, is_pointwise = func.overloadpacket.__name__.rstrip("_"), Tag.pointwise in func.tags
        if not given or name.startswith("new_") or name.endswith("_like"):
            origin = Origin(False, Made.NOTHING)
        else:
            origins = [self[tensor] for tensor in given]
            origin, made = max(origins), {each.made for each in origins}
            if made & {Made.INPUT, Made.INPUT_AND_WEIGHT}:
                blend = origin._replace(made=Made.INPUT_AND_WEIGHT)
                origin = blend if origin.from_matrix else _UNKNOWN
            elif Made.NOTHING in made and is_pointwise and not any(map(self.is_matrix, given)):
                origin = Origin(False, Made.NOTHING)
            elif made != {Made.PARAMETERS} or name in ("expand", "repeat"):  # as a first state is
                origin = origin._replace(made=min(origin.made, Made.STORED))
            if name in ("cat", "stack", "mm") and origin.made >= Made.STORED:  # a larger weight
                origin = origin._replace(size=max(origin.size, result.numel()))
        self.set(result, origin)
        if name == "copy" and self.is_own(given[1]):  # perhaps into a part of a larger weight
            alive = tensors_in([reference() for reference in list(self._derived.values())])
            dense, memory = [t for t in alive if t.layout == strided], result.untyped_storage()
            self.set([whole for whole in dense if whole.untyped_storage() is memory], origin)

    def follow_product(self, given: list[Tensor], result: Any) -> None:
        """The same for a product that was counted. With no input, it may have made a weight."""
        origin = max(self[x] for x in given)._replace(from_matrix=False, made=Made.STORED)
        self.set(result, origin if all(map(self.is_own, given)) else _UNKNOWN)

    def set(self, result: Any, origin: Origin = _UNKNOWN) -> None:
        """Give each tensor of `result` this origin. A weight that learns in place keeps its own."""
        for tensor in tensors_in(result):
            if (key := id(tensor)) in self.held:
                continue
            self._forget(key)
            if origin is not _UNKNOWN:
                self._origins[key] = origin
                self._derived[key] = weakref.ref(tensor, partial(self._forget, key))

    def _forget(self, key: int, _: object = None) -> None:
        self._origins.pop(key, None)
        self._derived.pop(key, None)


def tensors_in(*values: Any) -> list[Tensor]:
    """The tensors among `values`, and in those that are lists."""
    lists = (value if isinstance(value, list | tuple) else (value,) for value in values)
    return [item for items in lists for item in items if isinstance(item, Tensor)]
