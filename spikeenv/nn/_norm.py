"""A z-score whose statistics are saved with the network."""

import torch
from torch import Tensor

from spikeenv._core.arguments import real_number, whole_number
from spikeenv.nn._shapes import check_values

_LEAST_VARIANCE = 1e-8  # so that a constant value gives 0


class RunningNorm(torch.nn.Module):
    """(x - mean) / sqrt(var + 1e-8), clipped to ±`clip`, for each value of `(..., size)`.

    Only `update` moves the statistics, in training and evaluation mode alike, so a learner can see
    just what the actor saw. Before the first update they are 0 and 1.

    Attributes:
        mean, var: Buffers `(size,)`, over all the observations given to `update`.
        count: A buffer with the number of those.
    """

    mean: Tensor
    var: Tensor
    count: Tensor

    def __init__(self, size: int, clip: float = 3.0) -> None:
        super().__init__()
        self.size = whole_number("size", size, 1)
        self.clip = real_number("clip", clip, above=0)
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("var", torch.ones(self.size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        """The clipped z-scores of `x`, `(..., size)`."""
        check_values(self, x, self.size)
        z = (x - self.mean) * (self.var + _LEAST_VARIANCE).rsqrt()
        return z.clamp(-self.clip, self.clip).to(self.mean.dtype)

    @torch.no_grad()
    def update(self, x: Tensor) -> None:
        """Add the observations `x`, `(..., size)`, to the statistics."""
        check_values(self, x, self.size)
        rows = x.reshape(-1, self.size).to(self.mean.dtype)
        if not len(rows):
            return
        var, mean = torch.var_mean(rows, 0, correction=0)
        self.count += len(rows)
        share = len(rows) / self.count.to(torch.promote_types(mean.dtype, torch.float32))
        shift = mean - self.mean
        self.var.copy_((1 - share) * (self.var + share * shift.square()) + share * var)
        self.mean += share * shift

    def extra_repr(self) -> str:
        return f"{self.size}, clip={self.clip:g}"
