"""Connects to a Ray cluster, or starts a Ray that stays on this machine."""

import contextlib
import itertools
import logging
import os
import re
import signal
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

from spikeenv._core.extras import optional

_LOCAL = re.compile(r"local(?::([1-9]\d*))?")
_HOST_AND_PORT = re.compile(r"(?!local:)(?:ray://)?\[?([\w.:-]+?)\]?:(\d{1,5})")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def check_address(address: object) -> str:
    """`address`, which must have one of the forms that `connect_ray` takes."""
    remote = _HOST_AND_PORT.fullmatch(text := address if isinstance(address, str) else "")
    if not (text == "auto" or _LOCAL.fullmatch(text) or (remote and int(remote[2]) < 2**16)):
        raise ValueError(
            "The Ray address must be 'local', 'local:N' for N workers on this machine, 'auto' for "
            f"the cluster that it is in, 'HOST:PORT' or 'ray://HOST:PORT'; got {address!r}."
        )
    return text


@contextlib.contextmanager
def connect_ray(address: str = "local") -> Iterator[None]:
    """Be connected to Ray within a `with` block.

    "local" starts a Ray with a CPU for each core, or "local:N" with N, and stops it afterwards.
    It listens on loopback only and calls no other host: it has no dashboard, usage statistics
    or accelerators. "auto", "HOST:PORT" and "ray://HOST:PORT" join a cluster that is running.
    If this process is connected already, "auto" and "local" use that connection and leave it open.
    Your handler of SIGTERM stays in force, within the block and after it.
    """
    check_address(address)
    ray = optional("ray")
    if ray.is_initialized():
        if address not in ("auto", "local", ray.get_runtime_context().gcs_address):
            raise ValueError(
                f"This process is connected to a Ray already, so it cannot use {address!r}. Give "
                "'auto' to use that one, or call ray.shutdown() first."
            )
        yield
        return
    users, rays = signal.getsignal(signal.SIGTERM), None  # `ray.init` sets a handler of its own
    try:
        if local := _LOCAL.fullmatch(address):
            _start(ray, int(local[1]) if local[1] else None)
        else:
            _join(ray, address)
        rays = signal.getsignal(signal.SIGTERM)
        # Where the user has no handler, Ray's stays: without it, SIGTERM leaves processes behind.
        if users not in (signal.SIG_DFL, rays):
            signal.signal(signal.SIGTERM, users or signal.SIG_DFL)
        yield
    finally:
        ray.shutdown()
        if users != (now := signal.getsignal(signal.SIGTERM)) and rays in (now, None):
            signal.signal(signal.SIGTERM, users or signal.SIG_DFL)


def _start(ray: Any, workers: int | None) -> None:
    with _on_loopback():
        ray.init(
            address="local",
            num_cpus=workers,
            num_gpus=0,
            resources={"TPU": 0},  # on finding a TPU, Ray would ask Google's metadata server
            include_dashboard=False,
            logging_level=logging.WARNING,
        )
    # A later Ray may keep the private names and no longer heed them.
    if any(node["NodeManagerAddress"] not in _LOOPBACK for node in ray.nodes()):
        raise _unfit_ray("does not heed the setting for loopback")


def _join(ray: Any, address: str) -> None:
    if remote := _HOST_AND_PORT.fullmatch(address):
        try:  # Ray itself would go on trying for minutes
            socket.create_connection((remote[1], int(remote[2])), timeout=10).close()
        except OSError as error:
            raise ConnectionError(
                f"No Ray answers at {address} ({error}). Start one there, or give 'local'."
            ) from error
    with _on_loopback() if remote and remote[1] in _LOOPBACK else contextlib.nullcontext():
        ray.init(address=address, logging_level=logging.WARNING)


def _on_loopback() -> contextlib.ExitStack:
    """Ray's default on macOS and Windows. On Linux it would swap 127.0.0.1 for a public address.

    The variables are for Ray's processes, and the constant for this one, which has read them.
    Even with no dashboard, Ray starts an "API server" that asks the metadata addresses of three
    clouds where it is. No option stops that, and tasks do not need it.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    private = {"ray_constants.ENABLE_RAY_CLUSTER": False, "node.Node.start_api_server": mock.Mock()}
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, variables))
        for name, value in private.items():
            try:
                patches.enter_context(mock.patch(f"ray._private.{name}", value))
            except (ImportError, AttributeError) as error:
                raise _unfit_ray(f"has no {name}") from error
        return patches.pop_all()


def _unfit_ray(fault: str) -> ImportError:
    return ImportError(
        f"Ray {optional('ray').__version__} {fault}, so spikeenv cannot keep it to this machine. "
        "Upgrade spikeenv, or run: pip install 'ray==2.61.*'. Or call ray.init yourself, and give "
        "the address 'auto'."
    )


def as_finished(start: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each item and the reference that `start(item)` gave, as Ray finishes that task.

    Only two a CPU are handed out at a time, so little is done in vain after an error or Ctrl-C.
    None is cancelled: if `ray.cancel` meets a task that is just ending, Ray aborts this process.
    """
    ray, waiting = optional("ray"), iter(items)
    running: dict[Any, Any] = {}
    while True:
        cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))  # a cluster may grow
        for item in itertools.islice(waiting, max(0, 2 * cpus - len(running))):
            running[start(item)] = item
        if not running:
            return
        (ready,), _ = ray.wait(list(running))
        yield running.pop(ready), ready
