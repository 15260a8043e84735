"""Plays a NIR graph by NIR's equations and its own metadata, beside the agent that it came from."""

import graphlib
from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Array, Info
from spikeenv._envs.rollout import play
from spikeenv._envs.single import GymEnvironment
from spikeenv.training._network import Actor

# Rounding can move a membrane across the threshold, so not every decision need agree.
_OBSERVATIONS, _LEAST_AGREEMENT = 500, 0.99
_TOLERANCE = 0.01  # of half a Box's range


def unflattened(array: Array, shape: tuple[int, ...]) -> Array:
    """A layer's neurons, flat along the last axis with their channels last, as `(..., *shape)`."""
    return np.moveaxis(array.reshape(*array.shape[:-1], *shape[1:], -1), -1, -len(shape))


@torch.no_grad()
def require_same_play(graph: Any, actor: Actor, env: GymEnvironment) -> None:
    """Refuse a `graph` that does not choose `actor`'s actions, on what that sees in `env`.

    With memory, both begin each decision in the agent's state. Otherwise one spike that rounding
    moves would shift its neuron's later ones, and count against the rest of the episode.
    """
    meta, agreed = graph.metadata, []
    memory: Any = None
    sources = {name: [a for a, b in graph.edges if b == name] for name in graph.nodes}
    order = list(graphlib.TopologicalSorter(sources).static_order())
    states: dict[str, Any] = {}

    def policy(spikes: torch.Tensor, info: Info) -> Any:
        nonlocal memory
        for place, layer in enumerate(memory or ()):
            shape = graph.nodes[name := f"neurons_{place}"].r.shape
            states[name] = list(unflattened(layer[0].numpy(force=True), shape))
        if info["first"] or meta["reset"] == "decision":
            states.clear()
        values = {"input": spikes.float().numpy().reshape(meta["T"], *graph.input_type["input"])}
        for name in order[1:]:
            node, x = graph.nodes[name], np.sum([values[each] for each in sources[name]], 0)
            values[name] = _output(node, x, states.setdefault(name, [0, 0]), meta["dt"])
        first = torch.as_tensor(info["first"]).view(1, 1)
        outputs, memory = actor.decide(spikes.reshape(meta["T"], 1, -1), memory, first)
        action = actor.head.actions(actor.head.best(outputs))[0]
        error = _action(meta["action"], values["output"].mean(0)) - action
        agreed.append(np.all(abs(error) <= _TOLERANCE * meta["action"].get("reach", 0)))
        return action

    list(play(env, _OBSERVATIONS, 0, policy))
    if np.mean(agreed) < _LEAST_AGREEMENT:
        raise ValueError(
            f"The NIR graph chose the agent's action on only {sum(agreed)} of {len(agreed)} "
            "observations, so it is not exported. If you changed agent.network in more than its "
            "weights, load the agent again."
        )


def _output(node: Any, x: Array, state: list[Any], dt: float) -> Any:
    """What `node` gives for `x`, `(T, ...)`. Neurons update their `state`: current and membrane."""
    match type(node).__name__:
        case "Affine":
            return x @ node.weight.T + node.bias
        case "Conv2d":
            pictures, weight, bias = map(torch.from_numpy, (x, node.weight, node.bias))
            return torch.conv2d(pictures, weight, bias, [*node.stride], [*node.padding]).numpy()
        case "CubaLIF":
            (i, v), spikes = state, np.empty_like(x)
            for t, step in enumerate(x):
                i = i + dt / node.tau_syn * (node.w_in * step - i)
                v = v + dt / node.tau_mem * (node.v_leak - v + node.r * i)
                spikes[t] = v > node.v_threshold
                v = np.where(spikes[t], node.v_reset, v)
            state[:] = i, v
            return spikes
    return x.reshape(len(x), -1)  # Flatten and Output


def _action(action: dict[str, Any], y: Array) -> Any:
    low, high = action["low"], action["high"]
    if "reach" in action:
        values = np.clip(action["middle"] + action["reach"] * y.reshape(low.shape), low, high)
        return values.round() if "rounded" in action["rule"] else values
    rows = zip(y.reshape(low.size, -1), np.ravel(high - low + 1), strict=True)
    return low + np.reshape([row[:count].argmax() for row, count in rows], low.shape)
