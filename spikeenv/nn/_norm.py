"""A z-score whose statistics are saved with the network."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from spikeenv._core.arguments import real_number, whole_number
from spikeenv.nn._shapes import check_values

_LEAST_VARIANCE = 1e-8  # so that a constant value gives 0
_WILD, _WILD_IN_DOUBT = 100, 10_000  # standard deviations
_ENOUGH_FOR_A_SPREAD = 10  # observations


class RunningNorm(torch.nn.Module):
    """(x - mean) / sqrt(var + 1e-8), clipped to ±`clip`, for each value of `(..., size)`.

    Only `update` moves the statistics, in training and evaluation mode alike, so a learner can see
    just what the actor saw. Before the first update they are 0 and 1.

    Attributes:
        mean, var: Buffers `(size,)`. They stay float32 when the module is cast to half precision.
        count: A buffer with the number of observations behind them.
    """

    mean: Tensor
    var: Tensor
    count: Tensor
    _last: Tensor  # the latest observation, which tells a lasting jump from a single wild value
    _output: Tensor  # empty, in the dtype that the module was cast to

    def __init__(self, size: int, clip: float = 3.0) -> None:
        super().__init__()
        self.size = whole_number("size", size, 1)
        self.clip = real_number("clip", clip, above=0)
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("var", torch.ones(self.size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("_last", torch.full((1, self.size), torch.nan), persistent=False)
        self.register_buffer("_output", torch.empty(0), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """The clipped z-scores of `x`, `(..., size)`."""
        check_values(self, x, self.size)
        z = (x - self.mean) * (self.var + _LEAST_VARIANCE).rsqrt()
        if x.dtype != self.mean.dtype:  # a constant's rounding is no deviation
            narrow = x.dtype if x.is_floating_point() and x.element_size() < 4 else self.mean.dtype
            z = z.where((self.var > 0) | (x.to(narrow) != self.mean.to(narrow)), 0)
        return z.clamp(-self.clip, self.clip).to(self._output.dtype)

    @torch.no_grad()
    def update(self, x: Tensor) -> None:
        """Add the observations `x`, `(..., size)`, to the statistics.

        NaN and infinity are left out. So is a lone value over 100 standard deviations from the
        others that would by itself multiply the variance by five. Among the first ten, and where
        most values are equal, it must be 10,000 deviations away, and at least 10,000.
        """
        check_values(self, x, self.size)
        rows = x.reshape(-1, self.size).to(self.mean.dtype)
        if not len(rows):
            return
        finite = rows.isfinite()
        values = torch.cat([self._last, rows.where(finite, torch.nan)])
        wild, self._last = self._wild(values), values[-1:].clone()
        past = self.count * ~(wild[0] & (self.count == 1))  # the very first can only be judged now
        kept = finite & ~wild[1:]
        rows, new = rows.where(kept, torch.nan), kept.sum(0).to(rows.dtype)
        middle = rows.nanmedian(0).values
        filled = rows.where(kept, middle + (rows - middle).nanmean(0))  # exact for a constant
        var, mean = torch.var_mean(filled, 0, correction=0)
        share, shift = (past + new).reciprocal() * new, mean - self.mean
        # A first share can round to just under 1, which shows where the values hardly vary.
        blends = (past > 0) | (var > 1e-6 * shift.square())
        share = share.where(blends, 1)
        # Squares may overflow, and the largest float is a better variance than infinity.
        earlier = ((1 - share) * (self.var + share * shift.square())).nan_to_num()
        var = (earlier + share * (var / (new / len(rows)))).nan_to_num()
        mean = (self.mean + share * shift).where(blends, mean)
        self.var.copy_(var.where(mean.isfinite(), self.var))
        self.mean.copy_(mean.where(mean.isfinite(), self.mean))
        self.count += finite.any(1).sum()

    def _wild(self, values: Tensor) -> Tensor:
        """Which of `values`, `(N, size)`, are wild. NaN stands for a missing one."""
        past = self.count * (self.count > 1)  # a single one is still among `values`
        # Between two values, 0 breaks the tie.
        median = torch.cat([values, torch.zeros_like(self._last)]).nanmedian(0).values
        distances = (values - self.mean.where(past > 0, median)).abs()
        known, count = distances.nan_to_num(), past + values.isfinite().sum(0)
        # The farthest, and a few more in a large batch, must not vouch for themselves.
        usual = known.topk(2 + len(values) // 256, 0).values[-1]
        squares = past * self.var + known.minimum(usual).square().sum(0)
        spread = (squares / count).sqrt()
        reach = (_WILD * spread).maximum(2 * squares.sqrt())
        # The spread of what mostly rests, as a contact force does, says little of its rare peaks.
        ties = (values == median).sum(0)
        rests = (2 * ties >= len(values)) & ((ties > 1) | (values[0] == 0))
        has_spread = (count >= _ENOUGH_FOR_A_SPREAD) & (spread > 0) & ~rests
        reach = reach.where(has_spread, _WILD_IN_DOUBT * spread.clamp(min=1))
        return (distances > reach) & (count > 1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # In half precision a variance ends at 65,504, and late updates round to nothing.
        def at_least_float32(buffer: Tensor) -> Tensor:
            cast = fn(buffer)
            is_narrow = cast.element_size() < 4 and buffer is not self._output
            return buffer.to(cast.device, torch.float32) if is_narrow else cast

        super()._apply(at_least_float32, recurse)  # type: ignore[no-untyped-call]
        return self

    def extra_repr(self) -> str:
        return f"{self.size}, clip={self.clip:g}"
