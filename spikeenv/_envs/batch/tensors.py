"""The tensors that hold a batch's rewards and flags."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv.encoders._inputs import CPU


class _EqualToTensor(type(torch.Tensor)):  # type: ignore[misc]
    """Makes a subclass pass `type(x) in (Tensor, ...)`, which guards what torch.compile builds.

    That test keeps out subclasses that redefine torch's operators, and ours redefines none.
    """

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is torch.Tensor

    def __hash__(cls) -> int:
        return hash(torch.Tensor)


def _keeping_class(operator: Callable[..., Any], with_operand: type = object) -> Any:
    """A tensor's `operator`, with a result that NumPy can go on with."""

    def keeping(self: torch.Tensor, *operands: Any) -> Any:
        result = operator(self, *operands)
        if type(result) is torch.Tensor and all(isinstance(x, with_operand) for x in operands):
            result.__class__ = RowTensor
        return result

    # torch.jit.trace compares the source lines of two runs, of which one has plain copies.
    tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
    return property(lambda self: partial(operator if tracing() else keeping, self))


class RowTensor(torch.Tensor, metaclass=_EqualToTensor):
    """A tensor that NumPy can also compute with, which Gymnasium's vector wrappers rely on.

    `array += tensor` fails on a plain one. Arithmetic, copies and pickles give plain ones.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        scalars = [isinstance(x, np.generic | np.ndarray) and x.ndim == 0 for x in inputs]
        operands = [x.item() if s else on_host(x) for x, s in zip(inputs, scalars, strict=True)]
        if "out" in kwargs:
            kwargs["out"] = tuple(map(on_host, kwargs["out"]))
        result = getattr(ufunc, method)(*operands, **kwargs)
        # As with any tensor, np.float64(0.99) * rewards is a tensor.
        return torch.as_tensor(result, device=self.device) if any(scalars) else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_arrays(args), **{key: _arrays(value) for key, value in kwargs.items()})

    def __index__(self) -> int:
        # Or NumPy would read the mask of a batch of one as the index 0 or 1.
        raise TypeError("The rewards or flags of a batch are not an integer index.")

    def __rsub__(self, other: Any) -> torch.Tensor:
        # Gymnasium computes 1 - terminated, which torch refuses for bools.
        if self.dtype != torch.bool:
            return super().__rsub__(other)
        return (other - self.long()).as_subclass(RowTensor)  # type: ignore[no-any-return]

    __or__ = _keeping_class(torch.Tensor.__or__)
    __and__ = _keeping_class(torch.Tensor.__and__)
    __truediv__ = _keeping_class(torch.Tensor.__truediv__, with_operand=np.generic)
    __invert__ = _keeping_class(torch.Tensor.__invert__)
    __getitem__ = _keeping_class(torch.Tensor.__getitem__, with_operand=np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._plain())

    def _plain(self) -> torch.Tensor:
        return self.detach().requires_grad_(self.requires_grad)


def _arrays(value: Any) -> Any:
    return type(value)(map(_arrays, value)) if type(value) in (list, tuple) else on_host(value)


def row_tensor(values: Array, device: torch.device | str) -> torch.Tensor:
    """A copy of `values`, `(B,)`, on `device`. The host does not wait for a card."""
    tensor = torch.from_numpy(values.copy())
    if device != CPU:
        tensor = tensor.to(device, non_blocking=torch.device(device).type == "cuda")
    tensor.__class__ = RowTensor  # as_subclass takes three times as long
    return tensor
