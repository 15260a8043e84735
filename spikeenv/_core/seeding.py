"""Seeds the global generators of Python, NumPy and torch for a while."""

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Make a policy's draws from the global generators follow from `seed`, then put them back."""
    words = np.random.SeedSequence(seed, spawn_key=(2,)).generate_state(3).tolist()
    with globals_kept():
        random.seed(words[0])
        np.random.seed(words[1])
        torch.default_generator.manual_seed(words[2])
        for name, backend in _accelerators().items():
            (backend.manual_seed if name == "mps" else backend.manual_seed_all)(words[2])
        yield


@contextlib.contextmanager
def globals_kept() -> Iterator[None]:
    """Leave the global generators of Python, NumPy and torch as they were."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    on_devices = device_random_states()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        set_device_random_states(on_devices)


def device_random_states() -> dict[str, list[torch.Tensor]]:
    """The state of torch's global generator on each accelerator in use, by kind of device."""
    return {
        name: [backend.get_rng_state(index) for index in range(backend.device_count())]
        for name, backend in _accelerators().items()
    }


def set_device_random_states(states: Mapping[str, list[torch.Tensor]]) -> None:
    """Go back to `device_random_states`, on those of its devices that this machine has."""
    for name, saved in states.items():
        backend = getattr(torch, name)
        for index, state in enumerate(saved[: backend.device_count()]):
            backend.set_rng_state(state, index)


def _accelerators() -> dict[str, Any]:
    # Asking an idle GPU for its generator would start it, which takes seconds and breaks forks.
    in_use = {
        "cuda": torch.cuda.is_initialized(),  # type: ignore[no-untyped-call]
        "xpu": torch.xpu.is_initialized(),  # type: ignore[no-untyped-call]
        "mps": torch.mps.is_available(),
    }
    return {name: getattr(torch, name) for name, used in in_use.items() if used}
