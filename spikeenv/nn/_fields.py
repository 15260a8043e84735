"""Receptive fields whose places and widths are trained."""

import math

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv.nn._shapes import check_values

# exp(-z² / 2) is 2 ** -(z * this)². torch's exp is several times slower where it underflows, as it
# does for most fields of a value, and its exp2 is not.
_TO_BASE_TWO = math.sqrt(0.5 / math.log(2))


class GaussianFields(torch.nn.Module):
    """`n` Gaussian receptive fields a value: `(..., size)` to `(..., size * n)`, in [0, 1].

        field[i, j] = exp(-(x[i] - means[i, j])² / (2 widths[i, j]²))

    At the start it equals `preprocess.Population(n, low, high, sigma)`: the means are spread evenly
    from `low` to `high`, each a number or one for each value, and `sigma` defaults to their
    spacing. PopSAN (Tang et al. 2020, arXiv:2010.09635) starts from `sigma=0.15 ** 0.5`.

    Attributes:
        means, log_widths: `(size, n)`; parameters if `learnable`, and otherwise buffers. The widths
            are trained as logarithms, so that no step takes one to zero.
    """

    means: Tensor
    log_widths: Tensor

    def __init__(
        self,
        size: int,
        n: int = 10,
        low: npt.ArrayLike = -3.0,
        high: npt.ArrayLike = 3.0,
        sigma: float | None = None,
        learnable: bool = True,
    ) -> None:
        super().__init__()
        self.size, self.n = whole_number("size", size, 1), whole_number("n", n, 2)
        self.learnable = flag("learnable", learnable)
        lows, highs = _bounds("low", low, self.size), _bounds("high", high, self.size)
        if not (lows < highs).all():
            raise ValueError(f"Each low must be below its high, got {lows} and {highs}.")
        means, widths = np.linspace(lows, highs, self.n, axis=1), (highs - lows) / (self.n - 1)
        if sigma is not None:
            widths = np.full(self.size, real_number("sigma", sigma, above=0))
        log_widths = np.log(widths).repeat(self.n).reshape(means.shape)
        for name, values in (("means", means), ("log_widths", log_widths)):
            tensor = torch.tensor(values.tolist())
            if self.learnable:
                self.register_parameter(name, torch.nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)

    @property
    def widths(self) -> Tensor:
        """Each field's sigma, `(size, n)`."""
        return self.log_widths.exp()

    def forward(self, x: Tensor) -> Tensor:
        """The responses `(..., size * n)` to `x`, `(..., size)`. A value's fields lie together."""
        check_values(self, x, self.size)
        wide = torch.promote_types(self.means.dtype, torch.float32)  # the squares overflow a half
        distances = (x.to(wide).unsqueeze(-1) - self.means).flatten(-2)
        sharpness = (-2 * self.log_widths.flatten().to(wide)).exp() * -(_TO_BASE_TWO**2)
        return (distances.square() * sharpness).exp2().to(self.means.dtype)

    def extra_repr(self) -> str:
        return f"{self.size}, n={self.n}, learnable={self.learnable}"


def _bounds(name: str, given: npt.ArrayLike, size: int) -> npt.NDArray[np.float64]:
    values = np.asarray(given)
    if values.shape not in ((), (size,)):
        raise ValueError(f"{name} must be one number or {size} of them, got shape {values.shape}.")
    return np.array([real_number(name, value) for value in np.broadcast_to(values, size)])
