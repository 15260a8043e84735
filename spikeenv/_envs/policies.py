"""What a `policy` argument means, wherever one is taken."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import torch

from spikeenv._core.aliases import Info
from spikeenv.encoders import Encoder

Policy: TypeAlias = Callable[..., Any]


def checked_policy(policy: Any) -> Policy | None:
    """`policy`, which must be a function or None."""
    if policy is not None and (not callable(policy) or isinstance(policy, Encoder)):
        raise TypeError(f"policy must be a function from spikes to an action, got {policy!r}.")
    return cast(Policy | None, policy)


def chooser(policy: Policy) -> Callable[[Any, Info], Any]:
    """Calls `policy` without gradients, and with the info if it has a parameter of that name."""
    function = policy.forward if isinstance(policy, torch.nn.Module) else policy
    try:
        wants_info = "info" in inspect.signature(function).parameters
    except ValueError:  # built-in functions and traced modules have no signature
        wants_info = False

    def choose(spikes: Any, info: Info) -> Any:
        with torch.no_grad():
            return policy(spikes, info=info) if wants_info else policy(spikes)

    return choose
