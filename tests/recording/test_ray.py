"""On a real local Ray, which starts once for all of these tests."""

import contextlib
import functools
import importlib
import ipaddress
import os
import signal
import socket
import subprocess
import sys
import types
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest
import torch

import spikeenv
from spikeenv._cli import main
from tests.analysis.test_compare_agents import assert_spread_runs_equal_those_made_here
from tests.recording.helpers import (
    ENCODER,
    EXAMPLES,
    assert_same_steps,
    cartpole,
    rewrite_rows,
    write_labels,
)


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, workers starve on a busy machine
        with spikeenv.connect_ray("local:2"):
            yield importlib.import_module("ray")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def logging_policy(log, dies_at=None):
    """A random policy that leaves a file in `log` for each game, and may kill its worker once."""
    log.mkdir()

    def policy(spikes, info):
        if info["first"]:
            (log / f"{os.getpid()} {uuid.uuid4()}").touch()
        elif dies_at and len(list(log.iterdir())) >= dies_at and not (log / "died").exists():
            (log / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.randint(2, ())

    return policy


def test_no_cluster_at_an_address_is_a_quick_error(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="No Ray answers"):
            cartpole(tmp_path / "shards", ray=f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("lacking", ["start_api_server", "ENABLE_RAY_CLUSTER", "the modules"])
def test_a_ray_that_cannot_be_kept_to_loopback_is_not_started(lacking, monkeypatch):
    later = mock.Mock(__version__="9.0", **{"is_initialized.return_value": False})
    node, constants = later._private.node, later._private.ray_constants
    modules = {"ray._private": later._private, "ray._private.node": node}
    modules |= {"ray._private.node.Node": None, "ray._private.ray_constants": constants}
    if lacking == "the modules":
        modules = dict.fromkeys(modules)
        del later._private
    else:
        delattr(node.Node if lacking == "start_api_server" else constants, lacking)
    for name, module in {"ray": later, **modules}.items():
        monkeypatch.setitem(sys.modules, name, module)
    environment = dict(os.environ)
    with pytest.raises(ImportError, match=r"Ray 9\.0 has no .*cannot keep") as refusal:
        spikeenv.connect_ray("local").__enter__()
    assert lacking == "the modules" or lacking in str(refusal.value)
    later.init.assert_not_called()
    assert dict(os.environ) == environment


@pytest.fixture
def stand_in(monkeypatch):
    """A Ray that starts nothing, and treats SIGTERM as the real one does."""

    def init(**options):
        with contextlib.suppress(ValueError):  # outside the main thread
            signal.signal(signal.SIGTERM, fake.handler)

    fake = mock.Mock(__version__="9.0", **{"is_initialized.return_value": False})
    fake.init.side_effect, fake.nodes.return_value = init, [{"NodeManagerAddress": "127.0.0.1"}]
    for name in ("", "._private", "._private.node", "._private.ray_constants"):
        monkeypatch.setitem(
            sys.modules, f"ray{name}", functools.reduce(getattr, name.split(".")[1:], fake)
        )
    before = signal.getsignal(signal.SIGTERM)
    yield fake
    signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("users", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_the_users_handler_of_sigterm_is_put_back(stand_in, users):
    signal.signal(signal.SIGTERM, users)
    with pytest.raises(KeyError), spikeenv.connect_ray("local"):
        assert signal.getsignal(signal.SIGTERM) == (users or stand_in.handler)
        raise KeyError
    assert signal.getsignal(signal.SIGTERM) == users
    with spikeenv.connect_ray("local"):
        signal.signal(signal.SIGTERM, max)
    assert signal.getsignal(signal.SIGTERM) == max


def test_a_thread_can_connect_though_it_cannot_set_a_handler(stand_in):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(spikeenv.connect_ray("local")(lambda: "ran")).result() == "ran"


def test_a_ray_that_does_not_heed_its_private_names_is_stopped(stand_in):
    stand_in.nodes.return_value = [{"NodeManagerAddress": "another address"}]
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(ImportError, match=r"Ray 9\.0 does not heed"):
        spikeenv.connect_ray("local").__enter__()
    stand_in.shutdown.assert_called_once()
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize("name", ["shard-000000007.h5", ".shard.partial"])
def test_a_users_file_under_one_of_our_names_stops_the_run_before_it_starts(
    stand_in, tmp_path, name
):
    cartpole(tmp_path / "shard-000000000.h5")
    write_labels(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=f"{name} is in the way"):
        cartpole(tmp_path, ray="local", overwrite=True)
    assert contents(tmp_path) == before
    stand_in.init.assert_not_called()


def test_a_shard_that_ends_in_mid_game_does_not_count_as_played(stand_in, tmp_path):
    rewrite_rows(cartpole(tmp_path / "shard-000000000.h5").path, -2)
    with pytest.raises(ValueError, match="ends in mid-game"):
        cartpole(tmp_path, ray="local")


def test_the_result_is_the_same_as_without_ray_also_if_a_worker_is_killed(ray, tmp_path):
    def run(name, dies_at=None, **arguments):
        policy = logging_policy(tmp_path / f"{name}.log", dies_at)
        return cartpole(tmp_path / name, episodes=14, seed=3, policy=policy, **arguments)

    shards = {"ray": "auto", "shard_size": 3}
    serial, two = run("serial"), run("two", **shards)
    killed = run("killed", dies_at=5, **shards)
    assert (tmp_path / "killed.log" / "died").exists()
    assert len(list((tmp_path / "killed.log").iterdir())) > 14 + 1  # Ray played a shard again
    assert len(contents(two.path)) == 5
    assert contents(two.path) == contents(killed.path)
    assert_same_steps(two, serial)
    windows = [list(spikeenv.Recording(r.path, window=4, with_next=True)) for r in (two, serial)]
    torch.testing.assert_close(*windows, rtol=0, atol=0)


def test_a_rerun_plays_only_what_is_missing(ray, tmp_path):
    folder, log = tmp_path / "shards", tmp_path / "log"
    run = {"ray": "auto", "shard_size": 2, "policy": logging_policy(log), "verify": False}
    whole = contents(cartpole(folder, episodes=7, **run).path)
    (folder / "shard-000000002.h5").unlink()
    partial = spikeenv.Recording(folder)
    assert (partial.episode_seeds.tolist(), partial.complete) == ([0, 1, 4, 5, 6], False)
    for _ in range(2):
        assert spikeenv.record("CartPole-v1", folder, ENCODER, **run).complete  # the 7 planned
        assert (contents(folder), len(list(log.iterdir()))) == (whole, 7 + 2)
    longer = cartpole(folder, episodes=10, **{**run, "shard_size": 4})
    assert (longer.episode_seeds.tolist(), len(list(log.iterdir()))) == (list(range(10)), 12)


def test_a_rerun_refuses_another_policy_of_the_same_name(ray, tmp_path):
    def run(push, episodes):
        return cartpole(tmp_path, ray="auto", episodes=episodes, policy=lambda spikes: push)

    before = contents(run(0, 2).path)
    for episodes in (2, 3):
        with pytest.raises(ValueError, match="policy or the env has changed"):
            run(1, episodes)
    assert contents(tmp_path) == before
    assert run(0, 3).complete


def test_a_worker_that_makes_another_env_is_refused(ray, tmp_path):
    def make(caller=os.getpid()):  # noqa: B008
        return spikeenv.GymEnvironment("CartPole-v1", max_prob=1 if os.getpid() == caller else 0.5)

    with pytest.raises(ValueError, match=r"another env: config\.max_prob"):
        spikeenv.record(make, tmp_path, episodes=1, ray="auto")
    assert contents(tmp_path) == {}


def test_a_new_shard_does_not_replace_one_that_was_renamed(ray, tmp_path):
    cartpole(tmp_path, ray="auto", shard_size=2)
    (tmp_path / "shard-000000002.h5").replace(tmp_path / "shard-000000000.h5")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="but not its games"):
        cartpole(tmp_path, ray="auto", shard_size=2)
    assert contents(tmp_path) == before


def test_a_folder_is_replaced_only_when_asked_and_only_by_a_saved_game(ray, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_labels(labels := tmp_path / "shard-000000000_labels.h5")
    before = contents(cartpole(tmp_path, ray="auto").path)
    with pytest.raises(ValueError, match="seed was 0"):
        cartpole(tmp_path, ray="auto", seed=1)
    with pytest.raises(ValueError, match="not legal"):
        cartpole(tmp_path, ray="auto", overwrite=True, policy=lambda spikes: 7)
    with pytest.raises(FileExistsError, match="folder"):
        cartpole(tmp_path / "notes.txt", ray="auto", overwrite=True)
    with pytest.raises(ValueError, match="connected to a Ray already"):
        cartpole(tmp_path, ray="local:1", episodes=9)
    assert contents(tmp_path) == before
    replaced = cartpole(tmp_path, ray="auto", seed=8, episodes=2, overwrite=True)
    assert replaced.episode_seeds.tolist() == [8, 9]
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert labels.read_bytes() == before[labels.name]


def test_an_error_leaves_few_shards_running_and_cancels_none(ray, tmp_path, monkeypatch):
    monkeypatch.delattr(ray, "cancel")  # it can abort the process
    log = tmp_path / "log"
    logged = logging_policy(log)

    def illegal(spikes, info):
        return logged(spikes, info) + 7

    with pytest.raises(ValueError, match="not legal"):
        cartpole(tmp_path / "shards", ray="auto", episodes=50, shard_size=1, policy=illegal)
    ray.get(ray.remote(num_cpus=2)(lambda: None).remote())  # waits for both workers
    assert 1 <= len(list(log.iterdir())) <= 4


def test_the_command_goes_on_from_what_a_killed_run_left(ray, tmp_path, capsys):
    cartpole(tmp_path, episodes=6, ray="auto", shard_size=2)
    os.truncate((tmp_path / "shard-000000004.h5").replace(tmp_path / ".shard.partial"), 3000)
    words = ["record", "CartPole-v1", f"-o={tmp_path}", "--encoder=bernoulli", "--time=6"]
    assert main([*words, "--ray=auto", "--shard-size=2"]) == 0
    assert capsys.readouterr().out.startswith("saved 4 of 6 games")
    assert sorted(contents(tmp_path)) == [f"shard-00000000{game}.h5" for game in (0, 2, 4)]
    assert_same_steps(spikeenv.Recording(tmp_path), cartpole(tmp_path / "serial.h5", episodes=6))


def test_another_process_joins_by_host_and_port(ray):
    program = "import ray, spikeenv, sys\nwith spikeenv.connect_ray(sys.argv[1]):\n"
    program += "    print(ray.cluster_resources()['CPU'])"
    words = [sys.executable, "-c", program, ray.get_runtime_context().gcs_address]
    assert subprocess.check_output(words).split()[-1] == b"2.0"


def test_the_local_ray_keeps_to_loopback_with_no_dashboard(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    addresses, commands = [], []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            commands += process.cmdline()
            addresses += [a.ip for c in process.net_connections() for a in (c.laddr, c.raddr) if a]
    assert len(addresses) > 4
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    assert not [word for word in commands if word.endswith("dashboard.py")]
    assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"


def test_the_actors_example_trains_the_same_with_any_actors(ray, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("ray_actors")
    actors = [example.Actor.remote() for _ in range(2)]
    ray.get([actor.describe.remote() for actor in actors])
    monkeypatch.setattr(example, "Actor", types.SimpleNamespace(remote=lambda: actors[0]))
    example.main(["--actors", "1", "--steps", "1300", "--games", "2", "--out", str(tmp_path)])
    assert "trained: mean" in capsys.readouterr().out

    learn, victims = example.dqn.learn, [actors[1]]

    def learn_and_kill(*arguments):
        while victims:
            ray.kill(victims.pop(), no_restart=False)
        learn(*arguments)

    # Patched on a copy, since the module itself is sent to the actors.
    patched = types.SimpleNamespace(**{**vars(example.dqn), "learn": learn_and_kill})
    monkeypatch.setattr(example, "dqn", patched)
    trained = example.train(actors, 1300, seed=0).state_dict()
    assert not victims
    torch.testing.assert_close(trained, torch.load(tmp_path / "network.pt"), rtol=0, atol=0)


def test_agents_are_compared_as_on_this_machine(ray, tmp_path):
    assert_spread_runs_equal_those_made_here(tmp_path, ray="auto")
