"""What the trainer asks of a network, and the trial that the user's own must pass."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from spikeenv._core.seeding import seeded_globals

_DECISIONS = 8  # enough for a spike to cross neurons that each delay it by a time step


def has_state(network: nn.Module) -> bool:
    """Whether its `forward` takes `(spikes, state)`."""
    forward = getattr(network, "_orig_mod", network).forward  # from under torch.compile
    parameters = inspect.signature(forward).parameters.values()
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) > 1


def map_state(function: Callable[[Tensor], Tensor], state: Any) -> Any:
    """The same nest, with `function` of each tensor."""
    return tree_map_only(Tensor, function, state)


def parts_of(state: Any) -> list[Any]:
    """The tensors in a nest."""
    return [part for part in tree_leaves(state) if part is not None]


def zeroed(state: Any, first: Tensor) -> Any:
    """`state`, with zeros for the envs marked in `first`, `(B,)`."""
    if state is None or not first.any():
        return state
    return map_state(
        lambda x: x.masked_fill(first.to(x.device).view(-1, *[1] * (x.ndim - 1)), 0), state
    )


def check(network: nn.Module, shape: tuple[int, ...], outputs: int, device: torch.device) -> None:
    """Refuse a network that would not train right on one env's spikes of `shape`, `(T, ...)`."""
    name, count = type(network).__name__, 7 + (shape[0] == 7)  # so that B is not taken for T
    weights = {key: each for key, each in network.named_parameters() if each.requires_grad}
    if not weights:
        raise ValueError(f"{name} has no parameters to train. Keep layers in an nn.ModuleList.")
    spikes = torch.rand(_DECISIONS, shape[0], count, *shape[1:], device=device).lt(0.3).float()
    _call(network, 0 * spikes[0], None, outputs)  # lazy layers draw their weights now
    # A layer of zeros blocks the gradient only until its first step.
    zeros = [each for each in weights.values() if each.ndim > 1 and not each.any()]
    for each in zeros:
        nn.init.normal_(each, std=0.1)

    def trial(state: Any) -> tuple[list[Any], Any]:
        """The outputs and the gradients of the spikes and the weights; and the last state."""
        leaves = [spikes.requires_grad_(), *weights.values()]
        with seeded_globals(0):
            found, state = _decisions(network, spikes, state, outputs)
            loss = (found * torch.randn_like(found)).sum().requires_grad_()
        # The graph is kept, or a state kept in secret would fail in torch's words.
        return [
            found,
            *torch.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True),
        ], state

    def repeats(state: Any) -> bool:
        pairs = zip(first, trial(state)[0], strict=True)
        return all(a is None or b is None or a.allclose(b, 1e-3, 1e-5) for a, b in pairs)

    first, state = trial(None)
    if not all(each is None or each.isfinite().all() for each in first):
        raise ValueError(f"{name} gives NaN or infinity, as an output or a gradient.")
    _, of_spikes, *of_weights = first
    lost = [key for key, gradient in zip(weights, of_weights, strict=True) if gradient is None]
    if lost or not (of_spikes is None or of_spikes.any()):
        raise ValueError(
            f"No gradient reaches {name}'s {', '.join(lost) or 'first layer'}. Give spikes a "
            "surrogate gradient and the time steps to get through, or mark fixed weights by "
            "requires_grad_(False)."
        )
    if not repeats(None):
        raise ValueError(
            f"{name} keeps state between calls: the same spikes gave another result. Reset its "
            "neurons at the start of forward, or carry their state by forward(spikes, state)."
        )
    if state is not None and not repeats(map_state(torch.zeros_like, state)):
        raise ValueError(
            f"{name} starts otherwise from a state of None than from zeros, which begin each "
            "later episode. Let the state hold the difference from rest."
        )
    if _mixes_envs(network.eval(), spikes, outputs):
        raise ValueError(
            f"{name} mixes envs: one's outputs follow the others' spikes. Those come as "
            "(T, B, ...): swap axes by transpose, not by reshape, and reduce over T, not B."
        )
    for each in zeros:
        nn.init.zeros_(each)


@torch.no_grad()
def _mixes_envs(network: nn.Module, spikes: Tensor, outputs: int) -> bool:
    """Whether the first env's outputs change with the others' spikes, and not by noise."""
    changed = torch.cat([spikes[:, :, :1], 1 - spikes[:, :, 1:]], 2)
    with seeded_globals(0):
        first, again, other = (
            _decisions(network, each, None, outputs)[0][:, 0] for each in (spikes, spikes, changed)
        )
    return first.equal(again) and not first.allclose(other, 1e-3, 1e-5)


def _decisions(network: nn.Module, spikes: Tensor, state: Any, outputs: int) -> tuple[Tensor, Any]:
    """The outputs on consecutive windows, `(S, T, B, ...)`, and the last state."""
    results = []
    for window in spikes:
        result, state = _call(network, window.clone(), state, outputs)
        results.append(result)
    return torch.stack(results), state


def _call(network: nn.Module, spikes: Tensor, state: Any, outputs: int) -> tuple[Tensor, Any]:
    name, count = type(network).__name__, spikes.shape[1]
    given = f"spikes (T, B, ...) of shape {tuple(spikes.shape)}"
    try:
        result = network(spikes, state) if has_state(network) else network(spikes)
    except Exception as error:
        error.add_note(f"{name} was given {given}, and a state that is None at first.")
        raise
    if has_state(network):
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{name}.forward takes a state, so it must return (outputs, state).")
        result, state = result
    if (found := _shape_of(result)) != (count, outputs):
        raise ValueError(f"{name} must give outputs {(count, outputs)} for {given}, got {found}.")
    for found in map(_shape_of, parts_of(state)):
        if found[:1] != (count,):
            raise ValueError(
                f"{name}'s state must be tensors with B={count} first, in tuples, lists or dicts; "
                f"got {found}."
            )
    return result, state


def _shape_of(value: Any) -> Any:
    return tuple(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
