"""The operators of torch that sum products, and how many pairs each one multiplies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Where the first of the two factors stands among the arguments.
_MATRIX_PRODUCTS = dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot"], 0)
_MATRIX_PRODUCTS |= dict.fromkeys(["addmm", "baddbmm", "addbmm", "addmv", "_sparse_addmm"], 1)


class Product(NamedTuple):
    """Two factors, and a function that counts their pairs: the non-zero ones, and all."""

    factors: tuple[Tensor, Tensor]
    pairs: Callable[[], tuple[Tensor, Any]]


def products_of(name: str, args: Any, result: Any) -> list[Product]:
    """The products that the operator of this name has just summed."""
    if (first := _MATRIX_PRODUCTS.get(name)) is not None:
        return [matrix_product(*args[first : first + 2])]
    if name in ("convolution", "_convolution"):
        return [_convolution(*args[:9])]
    if name == "mkldnn_rnn_layer":  # one direction of one layer of an LSTM
        (x, from_input, from_state, _, _, start, _, backwards), outputs = args[:8], result[0]
        states = torch.cat([start.view_as(outputs[:1]), outputs[1:] if backwards else outputs[:-1]])
        factors = (from_input, x), (from_state, states)
        return [matrix_product(weight, rows.flatten(0, 1).T) for weight, rows in factors]
    if name.startswith("_embedding_bag"):  # spikes given by their indices
        table, indices, heights = args[0], args[1], args[6] if args[6:] else None
        heights = torch.ones_like(indices) if heights is None else heights
        effective = ((table != 0).sum(1)[indices] * (heights != 0)).sum()
        return [Product((heights, table), lambda: (effective, len(result[0]) * table.numel()))]
    return []


def cannot_count(operator: object, layer: str) -> NotImplementedError:
    whose = f"the weights of {layer!r}" if layer else "weights"
    return NotImplementedError(
        f"count_operations cannot count {operator}, which takes {whose}. Write that step with "
        "float matrix products or convolutions, or count the other modules by themselves."
    )


def matrix_product(a: Tensor, b: Tensor) -> Product:
    """`a @ b`, of vectors, matrices, or equally long batches of matrices."""

    def pairs() -> tuple[Tensor, int]:
        left, right = (factor.detach().to_dense().bool() for factor in (a, b))
        left, right = left if a.ndim > 1 else left[None], right if b.ndim > 1 else right[:, None]
        return (_count(left, -2) * _count(right, -1)).sum(), left.numel() * right.shape[-1]

    return Product((a, b), pairs)


def _count(marks: Tensor, axis: int) -> Tensor:
    return marks.sum(axis, dtype=torch.int32).long()  # several times as fast as in int64


def _convolution(x: Tensor, weight: Tensor, bias: Any, *shape: Any) -> Product:
    *_, transposed, _, groups = shape

    def meetings(active: Tensor, connected: Tensor) -> Tensor:
        # A group's output channels all see the same inputs, so one channel can count for them.
        by_group = connected.reshape(groups, -1, *connected.shape[1:])
        one = connected.sum(1, True) if transposed else by_group.sum(1)
        return torch.convolution(active.float(), one.float(), None, *shape).round().long().sum()

    def pairs() -> tuple[Tensor, Tensor]:
        dense = len(x) * meetings(torch.ones_like(x[:1]), torch.ones_like(weight, dtype=torch.bool))
        return meetings(x != 0, weight != 0), dense

    return Product((x, weight), pairs)
