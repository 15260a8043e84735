"""A network's costs, counted as NeuroBench does (Yik et al. 2023, arXiv:2304.04640)."""

import contextlib
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.module_tracker import ModuleTracker

from spikeenv._core.arguments import real_number
from spikeenv.nn._activations import Activations, is_spiking
from spikeenv.nn._products import Product, cannot_count, matrix_product, products_of
from spikeenv.nn._terms import PendingTerms
from spikeenv.nn._weights import Made, Weights, tensors_in

# Beside the pointwise ones, the operators that may take a weight and an input, and sum no products.
_HARMLESS = re.compile(
    r"aten\.(.*(norm|index|scatter|gather|copy|fill|loss|foreach|fused_(adam|sgd)|fake_quant|prelu"
    r"|equal|close).*|(cat|stack|where|embedding|take|lerp|addc...)_?\..*)"
)


class Operations:
    """Totals over all the calls, trains and time steps so far. Reading one waits for the device.

    Attributes:
        layers: The `Operations` of each module that holds weights, by its name in the network.
    """

    def __init__(self) -> None:
        self.layers: dict[str, Operations] = {}
        self._counts: Any = (0, 0, 0)  # the three below; once counted, on the layer's device

    @property
    def accumulates(self) -> int:
        """Pairs of a non-zero input and a non-zero weight, in calls whose input is -1, 0 or 1."""
        return self._total(0)

    @property
    def multiply_accumulates(self) -> int:
        """The same pairs in all other calls."""
        return self._total(1)

    @property
    def dense(self) -> int:
        """All pairs of an input and a weight, zero or not."""
        return self._total(2)

    def energy(self, *, accumulate: float = 0.9e-12, multiply_accumulate: float = 4.6e-12) -> float:
        """Joules, at these costs of one operation. It leaves out memory and the neurons.

        The defaults are those of 32-bit floats at 45 nm (Horowitz 2014).
        """
        adding = real_number("accumulate", accumulate, minimum=0)
        multiplying = real_number("multiply_accumulate", multiply_accumulate, minimum=0)
        return adding * self.accumulates + multiplying * self.multiply_accumulates

    def _total(self, kind: int) -> int:
        return int(self._counts[kind]) + sum(layer._total(kind) for layer in self.layers.values())

    def __repr__(self) -> str:
        return (
            f"Operations(accumulates={self.accumulates}, "
            f"multiply_accumulates={self.multiply_accumulates}, dense={self.dense})"
        )


class Costs(Operations):
    """The operations of a whole network, and NeuroBench's other figures of it."""

    def __init__(self, network: nn.Module, held: dict[int, Tensor]) -> None:
        super().__init__()
        self._network, self._held, self._activations = network, held, Activations()
        self._uses: dict[int, Any] = {}  # of each weight: its size, the non-zeros used, and all

    @property
    def footprint(self) -> int:
        """The bytes of its parameters, saved buffers and other weights used, each once."""
        saved = set(tensors_in(*self._network.state_dict(keep_vars=True).values()))
        saved |= {self._held[source] for source in self._uses}
        return sum(tensor.size().numel() * tensor.dtype.itemsize for tensor in saved)

    @property
    def connection_sparsity(self) -> float:
        """The share of zeros among the weights, as they entered the products; NaN before any."""
        uses = [(size, int(connected) / used) for size, connected, used in self._uses.values()]
        total = sum(size for size, _ in uses)
        return 1 - sum(size * share for size, share in uses) / total if total else math.nan

    @property
    def activation_sparsity(self) -> float:
        """The share of zeros among the outputs of its neurons; NaN if no module holds any."""
        named = self._network.named_modules()
        return self._activations.sparsity({module for name, module in named if name in self.layers})


@contextlib.contextmanager
def count_operations(network: nn.Module) -> Iterator[Costs]:
    """Count the sums of products with `network`'s weights within a `with` block.

    They are found among torch's operators, so any layer or function counts. An operator that takes
    a weight and cannot be counted is a NotImplementedError. Biases, zero padding, gains and the
    backward pass are not counted. A compiled network runs uncompiled in the block.

    >>> layer = torch.nn.Linear(3, 10)
    >>> with count_operations(layer) as operations:
    ...     _ = layer(torch.tensor([[1.0, 0.0, 1.0]]))
    >>> operations
    Operations(accumulates=20, multiply_accumulates=0, dense=30)
    >>> operations.footprint, operations.connection_sparsity
    (160, 0.0)
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"count_operations needs a torch.nn.Module, got {network!r}.")
    counter = _Counter(network)
    with contextlib.ExitStack() as undo:
        if "torch._dynamo" in sys.modules:  # compiled code would hide its operators
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        # So would fused attention, and a cast from before the block would hide its weight.
        attention = torch.backends.mha
        undo.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        torch.clear_autocast_cache()
        for module in network.modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                hook = module.register_forward_hook(counter.total._activations, with_kwargs=True)
                undo.enter_context(hook)
        _COUNTERS.append(undo.enter_context(counter))
        undo.callback(_COUNTERS.remove, counter)
        yield counter.total


@contextlib.contextmanager
def counted_as(*factors: Tensor) -> Iterator[None]:
    """Count the block as `linear(*factors)`, for which it is a shortcut; with none, as no work."""
    for counter in _COUNTERS:
        counter.paused = True
    try:
        for counter in _COUNTERS if factors else ():
            counter.add(matrix_product(factors[1], factors[0].flatten(0, -2).T))
        yield
    finally:
        for counter in _COUNTERS:
            counter.paused = False


class _Counter(TorchDispatchMode):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._weights = weights = Weights(network)
        self.total, self.paused = Costs(network, weights.held), False
        self.total.layers = {name: Operations() for name in weights.layers}
        self._terms, self._tracker = PendingTerms(weights), ModuleTracker()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused or self._tracker.is_bw:
            return func(*args, **kwargs)
        if torch.is_inference_mode_enabled():  # where operators such as linear arrive whole
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result, name = func(*args, **kwargs), func.overloadpacket.__name__.rstrip("_")
        weights, given = self._weights, tensors_in(*args, *kwargs.values())
        if torch.ScriptObject in map(type, args) and func.namespace != "profiler":
            raise cannot_count(func, "")  # a quantized layer packs its weights so
        if given and not weights.knows_any(given) and not self._terms.among(given):
            return result
        products = products_of(name, args, result) or self._terms.follow(func, args, given, result)
        if not products:
            # Attention's mask follows its query, key and value.
            self._refuse_hidden_products(func, given[:3] if "scaled_dot" in name else given)
        # A product of parameters, such as two low-rank factors, only makes a weight.
        if any(weights[x].made < Made.PARAMETERS for product in products for x in product.factors):
            for product in products:
                self.add(product)
            weights.follow_product(given, result)
        else:
            weights.follow(func, given, result)
        return result

    def _refuse_hidden_products(self, func: Any, given: list[Tensor]) -> None:
        if "_fft_" in func.name() and self._weights[given[0]].made is Made.PARAMETERS:
            raise cannot_count(func, self._weights[given[0]].layer)
        if len(given) > 1 and torch.Tag.pointwise not in func.tags:
            layers = [self._weights[x].layer for x in given if self._weights.is_matrix(x)]
            has_input = any(self._weights[x].made < Made.STORED for x in given)
            if layers and has_input and not _HARMLESS.match(str(func)):
                raise cannot_count(func, layers[0])

    def add(self, product: Product) -> None:
        """Count `product`, if one of its factors is a weight."""
        (a, b), weights = product.factors, self._weights
        weight, x = (a, b) if weights[a][:2] > weights[b][:2] else (b, a)
        if (origin := weights[weight]).made > Made.NOTHING:
            layer = self.total.layers.setdefault(origin.layer, Operations())
            (effective, dense), adds = product.pairs(), is_spiking(x)
            counts = (effective * adds, effective * ~adds, dense)
            layer._counts = [old + new for old, new in zip(layer._counts, counts, strict=True)]
            if used := weight.numel():
                _, connected, before = self.total._uses.get(origin.source, (0, 0, 0))
                connected = connected + weight.detach().to_dense().count_nonzero()
                self.total._uses[origin.source] = origin.size or used, connected, before + used


_COUNTERS: list[_Counter] = []
