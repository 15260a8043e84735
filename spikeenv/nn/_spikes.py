"""An encoder inside a network, with a gradient."""

import contextlib
import functools
import pickle
from typing import Any

import cloudpickle
import torch
from torch import Tensor

from spikeenv._core.arguments import flag
from spikeenv.encoders import (
    BernoulliEncoder,
    Encoder,
    NullEncoder,
    PoissonEncoder,
    RegularEncoder,
    RepeatEncoder,
)
from spikeenv.encoders._inputs import as_keys, batch_error
from spikeenv.encoders._writers import Output, pick_writer


def slope_of(encoder: Encoder) -> float | None:
    """How the expected spike of one time step grows with the input; None if not in proportion."""
    kind = type(encoder)
    if kind.fire is not RegularEncoder.fire or kind.encode is not Encoder.encode:
        return None  # a law of the user's own
    if isinstance(encoder, (NullEncoder, RepeatEncoder)):  # torch 2.6 cannot compile a union
        return 1.0
    if isinstance(encoder, (BernoulliEncoder, RegularEncoder)):
        return encoder.max_prob
    if isinstance(encoder, PoissonEncoder):
        return encoder.max_rate * encoder.dt / 1000
    return None


class Spikes(torch.nn.Module):
    """`encoder.encode` as a module: `(B, ...)` to `(B, T, ...)`, or `(T, B, ...)` if `time_first`.

    Backward, each time step has the slope of its expected spike: 1 for Repeat and Null, which is
    exact; `max_prob` for Bernoulli and Regular; `max_rate * dt / 1000` for Poisson. Other codes
    have no such slope, and refuse an input that needs a gradient.

    On the CPU, input outside the encoder's range is refused. Elsewhere that check would make the
    host wait, so it is clipped, and NaN counts as 0.
    """

    def __init__(self, encoder: Encoder, *, time_first: bool = False) -> None:
        super().__init__()
        if not isinstance(encoder, Encoder):
            raise TypeError(
                f"Spikes needs an Encoder, such as RegularEncoder(time=5), got {encoder!r}."
            )
        self.encoder, self.time_first = encoder, flag("time_first", time_first)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "encoder":  # a graph can hold text, but no object
            self._pickled = ""
            with contextlib.suppress(TypeError, pickle.PicklingError):  # only compiling needs it
                self._pickled = cloudpickle.dumps(value).hex()

    def forward(self, x: Tensor, keys: Any = None) -> Tensor:
        """Spikes on the device of `x`, and in its dtype if that is a float.

        `keys` holds B integers, such as a batch's `info["spike_key"]`; the same keys give the same
        spikes. Without them, they are drawn from torch's global generator for that device.
        """
        if not isinstance(x, Tensor) or not x.ndim:
            raise TypeError(f"Spikes takes a tensor (B, ...), got {x!r}. Use torch.as_tensor(x).")
        if keys is None:
            keys = torch.randint(2**63 - 1, x.shape[:1], device=x.device)
        if not x.is_floating_point():
            x = x.float()
        if not (x.requires_grad and torch.is_grad_enabled()):
            return self._encode(x, keys)
        if (slope := slope_of(self.encoder)) is None:
            raise ValueError(
                f"{type(self.encoder).__name__} has no slope to pass a gradient back by, but its "
                "input needs one. Use RegularEncoder, BernoulliEncoder, PoissonEncoder or "
                "RepeatEncoder; or train nothing before it, by learnable=False or x.detach()."
            )
        spikes = self._encode(x.detach(), keys)
        time_axis = 0 if self.time_first else 1
        joined: Tensor = _WithSlope.apply(x, spikes, slope, time_axis)  # type: ignore[no-untyped-call]
        return joined

    def _encode(self, x: Tensor, keys: Any) -> Tensor:
        if not torch.compiler.is_compiling():
            return self._encode_now(x, keys)
        if not self._pickled:
            raise TypeError("To be compiled or exported, Spikes needs an encoder that pickles.")
        keys, shape = torch.as_tensor(keys), list(self._shape_for(x))
        spikes: Tensor = _encode_in_graph(x.detach(), keys, self._pickled, self.time_first, shape)
        return spikes

    def _shape_for(self, x: Tensor) -> tuple[int, ...]:
        batch, steps = x.shape[0], self.encoder.steps
        return (*((steps, batch) if self.time_first else (batch, steps)), *x.shape[1:])

    def _encode_now(self, x: Tensor, keys: Any) -> Tensor:
        if x.is_cpu or type(self.encoder).encode is not Encoder.encode:
            if isinstance(keys, Tensor):
                keys = keys.numpy(force=True)  # an array is checked at once, and a tensor by item
            return self.encoder.encode(x, keys, dtype=x.dtype, time_first=self.time_first)
        return self._encode_without_waiting(x, keys)

    def _encode_without_waiting(self, x: Tensor, keys: Any) -> Tensor:
        """`encode` would read `x` and the keys back from the device, to check their range."""
        if not (isinstance(keys, Tensor) and keys.dtype is torch.int64):
            keys = torch.from_numpy(as_keys(keys).copy())
        if keys.shape != x.shape[:1]:
            raise batch_error(x, keys)
        encoder = self.encoder
        frames = x.detach() if encoder.any_range else x.detach().nan_to_num().clamp(0, 1)
        # A writer would check the cast of analog values to half precision, so `to` makes it.
        dtype = torch.promote_types(x.dtype, torch.float32) if encoder.analog else x.dtype
        frames = frames.to(dtype if encoder.analog else torch.float32).contiguous()
        shape, steps = self._shape_for(x), range(encoder.steps)
        output = Output(shape, steps, dtype, self.time_first, x.device, checked=False)
        return pick_writer(encoder, output)(frames, keys.contiguous()).to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.encoder}, time_first={self.time_first}"


class _WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, spikes: Tensor, slope: float, time_axis: int) -> Tensor:
        ctx.slope, ctx.time_axis = slope, time_axis
        return spikes.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        total = gradient.sum(ctx.time_axis)
        return total if ctx.slope == 1 else total * ctx.slope, None, None, None


@functools.lru_cache(64)
def _module_of(encoder: str, time_first: bool) -> Spikes:
    return Spikes(pickle.loads(bytes.fromhex(encoder)), time_first=time_first)


# The schema is written out, since torch 2.6 cannot infer it from these annotations.
@torch.library.custom_op(
    "spikeenv::encode",
    mutates_args=(),
    schema="(Tensor x, Tensor keys, str encoder, bool time_first, SymInt[] shape) -> Tensor",
)
def _encode_in_graph(
    x: Tensor, keys: Tensor, encoder: str, time_first: bool, shape: list[int]
) -> Tensor:
    return _module_of(encoder, time_first)._encode_now(x, keys)


@_encode_in_graph.register_fake
def _(x: Tensor, keys: Tensor, encoder: str, time_first: bool, shape: list[int]) -> Tensor:
    return x.new_empty(shape)
