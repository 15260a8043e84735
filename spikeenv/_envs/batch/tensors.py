"""The tensors that hold a batch's rewards and flags."""

from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv.encoders._inputs import CPU


class RowTensor(torch.Tensor):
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

    def __or__(self, other: Any) -> torch.Tensor:
        return self.bitwise_or(other).as_subclass(RowTensor)

    def __and__(self, other: Any) -> torch.Tensor:
        return self.bitwise_and(other).as_subclass(RowTensor)

    def __invert__(self) -> torch.Tensor:
        return self.bitwise_not().as_subclass(RowTensor)

    def __getitem__(self, index: Any) -> torch.Tensor:
        item = super().__getitem__(index)
        return item.as_subclass(RowTensor) if isinstance(index, np.ndarray) else item

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.detach())


def _arrays(value: Any) -> Any:
    return type(value)(map(_arrays, value)) if type(value) in (list, tuple) else on_host(value)


def row_tensor(values: Array, device: torch.device | str) -> torch.Tensor:
    """A copy of `values`, `(B,)`, on `device`. The host does not wait for a card."""
    tensor = torch.from_numpy(values.copy())
    if device != CPU:
        tensor = tensor.to(device, non_blocking=torch.device(device).type == "cuda")
    tensor.__class__ = RowTensor  # as_subclass takes three times as long
    return tensor
