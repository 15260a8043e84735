"""The built-in networks as NIR graphs, whose forward Euler steps of `dt` are the agent's own."""

import io
import itertools
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.extras import optional
from spikeenv._core.outputs import check_output, write_picture
from spikeenv._core.spaces import as_box
from spikeenv._envs.single import GymEnvironment
from spikeenv.training._heads import GaussianHead, Head
from spikeenv.training._network import Actor, BuiltInNetwork
from spikeenv.training._neurons import CURRENT_DECAY, MEMBRANE_DECAY, THRESHOLD
from spikeenv.training._nir_check import require_same_play, unflattened
from spikeenv.training._synapses import Convolution

WRITER = "spikeenv export"
OWN_NETWORK = (
    "Only the built-in networks are exported, and this agent has your own. Give agent.network to "
    "its framework's exporter, such as snntorch.export_nir.export_to_nir: see docs/export.md."
)


def export(actor: Actor, env: GymEnvironment, path: str | PathLike[str] | None) -> Any:
    """The graph of `actor`, once it has played alike in `env`. It is also written to `path`."""
    if not isinstance(actor.network, BuiltInNetwork):
        raise TypeError(OWN_NETWORK)
    nir, file = optional("nir"), io.BytesIO()
    if path is not None:
        check_graph_path(path := Path(path).expanduser())
    nir.write(file, _graph(actor, actor.network, env))
    graph = nir.read(file)  # what is checked is what others will read
    require_same_play(graph, actor, env)
    if path is not None:
        write_picture(path, file.getvalue(), WRITER)
    return graph


def check_graph_path(path: Path) -> None:
    """Refuse a path that a graph cannot be written to, or only with a loss."""
    if path.suffix.lower() != ".nir":
        raise ValueError(f"A NIR graph's path must end in .nir, got {str(path)!r}.")
    check_output(path, WRITER)


@torch.no_grad()
def _graph(actor: Actor, network: BuiltInNetwork, env: GymEnvironment) -> Any:
    nir, steps, dt = optional("nir"), env.encoder.steps, env.encoder.dt / 1000
    layers: list[Any] = list(network.layers)
    first = layers[0].synapses
    shape = (first.weight.shape[1], *getattr(first, "sides", ()))
    nodes, clock = {"input": nir.Input(np.array(shape))}, {}
    for place, layer in enumerate(layers):
        times, synapses = layer.time_constants, layer.synapses
        weight = _array(synapses.weight)
        if isinstance(synapses, Convolution):
            shape = synapses.output_shape
            geometry: Any = synapses.sides, synapses.stride, synapses.padding
        else:
            if len(shape) > 1:  # from the end, since importers differ on whether B is an axis
                nodes["flatten"] = nir.Flatten(np.array(shape), -3, -1)
            weight = unflattened(weight, shape).reshape(weight.shape)
            shape, geometry = (len(weight),), ()
        decay = np.full(shape, CURRENT_DECAY)
        if times is not None:
            decay = unflattened(_array((-1 / steps / times).exp()), shape).astype(float)
        gain = (1 - decay.reshape(len(weight), -1)[:, :1]) / (1 - CURRENT_DECAY)  # as in the layer
        weight = (weight.T * gain[:, 0]).T
        usual = layer.usual_input
        biases = _array(synapses.bias[None] if usual is None else synapses(-usual)[:, 0]).T * gain
        if np.ptp(biases, axis=1).any():
            clock, biases = _clock(biases, dt), biases * 0
        nodes[f"synapses_{place}"] = _synapses(weight, biases[:, 0], *geometry)
        nodes[f"neurons_{place}"] = _neurons(decay, MEMBRANE_DECAY, dt)
    nodes["readout"] = _synapses(_array(network.readout.weight), _array(network.readout.bias))
    nodes["output"] = nir.Output(np.array([actor.head.size]))
    edges = list(itertools.pairwise(nodes))
    if clock:  # Norse runs nodes depth first, so the clock must be the first way from synapses_0
        edges[:0] = itertools.pairwise(["synapses_0", *clock, "neurons_0"])
    metadata = {"dt": dt, "T": steps, "reset": "episode" if actor.has_state else "decision"}
    return nir.NIRGraph(nodes | clock, edges, metadata | {"action": _action(actor.head, env)})


def _array(tensor: torch.Tensor) -> Array:
    return tensor.numpy(force=True)


def _synapses(weight: Array, bias: Array, *geometry: Any) -> Any:
    nir = optional("nir")
    weight, bias = (np.array(each, np.float32, order="C") for each in (weight, bias))
    if not geometry:
        return nir.Affine(weight, bias)
    picture, stride, padding = geometry
    return nir.Conv2d(picture, weight, stride, padding, 1, 1, bias)


def _neurons(current_decay: Array, membrane_decay: float, dt: float) -> Any:
    """`w_in` and `r` undo the Euler step's dt / tau, as snnTorch and SpikingJelly require."""
    ones = np.ones_like(current_decay)
    w_in, r = 1 / (1 - current_decay), ones / (1 - membrane_decay)
    return optional("nir").CubaLIF(w_in * dt, r * dt, r, 0 * ones, THRESHOLD * ones, w_in=w_in)


def _clock(biases: Array, dt: float) -> dict[str, Any]:
    """A chain of nodes that gives `biases`, `(N, T)`, over and over.

    NIR's own biases are the same at each time step. Here T neurons fire in turn, and their weights
    are the biases. Each fills up in T steps. They get unequal head starts in the first step, which
    a neuron marks by firing in all later ones.
    """
    size, steps = biases.shape
    fill = THRESHOLD / (steps - 0.5)
    head_starts = fill * np.arange(steps)[::-1]
    return {
        "clock_drive": _synapses(np.zeros((1, size)), np.array([0.8 * THRESHOLD])),
        "clock_started": _neurons(np.full(1, CURRENT_DECAY), MEMBRANE_DECAY, dt),
        "clock_phases": _synapses(-head_starts[:, None], fill + head_starts),
        "clock": _neurons(np.zeros(steps), 1 - 1 / (4 * steps**2), dt),
        "clock_biases": _synapses(biases, np.zeros(size)),
    }


def _action(head: Head, env: GymEnvironment) -> dict[str, Any]:
    """How `y`, the mean of the graph's output over a decision, becomes an action."""
    box: Any = as_box(env.action_space)
    arrays = {"low": box.low, "high": box.high}
    rule = "low + argmax of each row of y.reshape(low.size, -1), among its first high - low + 1"
    if isinstance(head, GaussianHead):
        arrays |= {"middle": head.middle, "reach": head.reach}
        rule = "clip(middle + reach * y, low, high)" + ", rounded" * (box.dtype.kind != "f")
    shape = env.action_space.shape or ()
    return {"rule": rule} | {
        name: np.broadcast_to(array, box.shape).reshape(shape).tolist()
        for name, array in arrays.items()
    }
