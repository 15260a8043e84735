"""Follows elementwise products with a weight, `x * w`, until an operator sums them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from spikeenv.nn._products import Product, cannot_count
from spikeenv.nn._weights import Weights, tensors_in

_SCALINGS = ("mul", "div", "neg", "_to_copy", "clone")
_MOVES = ("_unsafe_view", "flip", "roll", "repeat")  # beside the views
_OTHER_SUMS = ("nansum", "cumsum", "index_add", "scatter_add", "scatter_reduce")


class _Terms(NamedTuple):
    x: Tensor
    weight: Tensor
    fans_out: bool = False  # whether an input meets several weights, as it does in no gain
    lost_in: str = ""  # what hides how many pairs the terms stand for
    moves: tuple[Callable[[Tensor], Any], ...] = ()

    def arranged(self, marks: Tensor) -> Tensor:
        """`marks` on the factors, laid out as the terms now are."""
        marks = marks.expand(np.broadcast_shapes(self.x.shape, self.weight.shape))
        for move in self.moves:
            marks = move(marks.contiguous())
        return marks

    def is_gain_along(self, axes: Any = None, *_: object) -> bool:
        """Whether the terms of each sum along `axes` share one weight."""
        which = self.arranged(torch.arange(self.weight.numel()).view(self.weight.shape))
        return not which.numel() or bool((which == which.amax(axes or (), True)).all())

    def pairs(self) -> tuple[Tensor, Tensor]:
        active = (self.x != 0) & (self.weight != 0)
        return self.arranged(active).sum(), self.arranged(torch.ones_like(active)).sum()


class PendingTerms:
    """Knows the tensors that hold such products."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._terms: Any = WeakIdKeyDictionary()

    def among(self, tensors: list[Tensor]) -> list[_Terms]:
        return [self._terms[tensor] for tensor in tensors if tensor in self._terms]

    def follow(self, func: Any, args: Any, given: list[Tensor], result: Any) -> list[Product]:
        """Note the terms in an operator's `result`, and return the products that it has summed."""
        name, weights = func.overloadpacket.__name__.rstrip("_"), self._weights
        found, own = self.among(given), [weights.is_own(x) for x in given[:2]]
        wide = [terms for terms in found if terms.fans_out]
        is_weighting = name in ("mul", "where") and sorted(own) == [False, True]
        if is_weighting and not any(terms.moves or terms.lost_in for terms in wide):
            x, weight = sorted(given[:2], key=weights.is_own)
            if name == "mul" and wide:  # x * w * mask, whose weight is w * mask
                x, factors = wide[0].x, [wide[0].weight, weight]
                weights.follow(func, factors, weight := torch.mul(*factors))
            fans_out = weights[weight].from_matrix and x.ndim > 0 and result.numel() > x.numel()
            self._terms[result] = _Terms(x, weight, fans_out)
        elif name in ("index", "index_select", "embedding") and own == [True, False]:
            if given[0].ndim > 1:
                self._terms[result] = _Terms(given[1], given[0], lost_in="indexed rows")
        elif not found:
            return []
        elif name in _OTHER_SUMS or (name == "add" and len(wide) > 1):
            raise cannot_count(func, weights[found[0].weight].layer)
        elif name in ("sum", "mean"):
            if (terms := found[0]).lost_in:
                raise cannot_count(f"a sum of {terms.lost_in}", weights[terms.weight].layer)
            if not terms.is_gain_along(*args[1:]):
                return [Product((terms.x, terms.weight), terms.pairs)]
            self._move(terms, torch.sum, args[1:], result)
        elif name in _SCALINGS and len(given) == 1:
            self._terms[result] = found[0]
        elif func.is_view or torch.Tag.inplace_view in func.tags or name in _MOVES:
            self._move(found[0], func, args[1:], result)
        elif wide:
            for part in tensors_in(result):
                if not weights.is_own(part):
                    lost_in = wide[0].lost_in or f"products after {func}"
                    self._terms[part] = wide[0]._replace(lost_in=lost_in, moves=())
        return []

    def _move(self, terms: _Terms, func: Any, rest: Any, result: Any) -> None:
        def move(place: int, marks: Tensor) -> Tensor:
            return tensors_in(func(marks, *rest))[place]

        for place, part in enumerate(tensors_in(result)):
            self._terms[part] = terms._replace(moves=(*terms.moves, partial(move, place)))
