"""Workers that raise, die or hang, and parents that are interrupted or killed."""

import copy
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import SyncVectorEnv

from spikeenv import BatchedEnvironment, WorkerError
from tests.fakes import Faulty


def with_fault_in_row_3(fault, **options):
    before = set(multiprocessing.active_children())
    env = BatchedEnvironment([Faulty] * 3 + [partial(Faulty, fault)], **options)
    env.reset(seed=0)
    return env, list(set(multiprocessing.active_children()) - before)


@pytest.mark.parametrize("parallel", [False, 2])
def test_an_env_that_raises_is_named_and_a_reset_fixes_the_batch(parallel):
    env, _ = with_fault_in_row_3("raise", parallel=parallel)
    expected = env.step([0] * 4)[0]
    with pytest.raises(
        WorkerError if parallel else KeyError, match=r"(?s)(?=.*(row|environment) 3).*cartridge"
    ):
        env.step([2] * 4)
    with pytest.raises(ResetNeeded, match="last call failed"):
        env.step([0] * 4)
    env.reset(seed=0)
    assert env.step([0] * 4)[0].equal(expected)
    env.close()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("die", "was killed by SIGKILL"), ("hang", "hung for longer than timeout=1 ")],
)
def test_a_worker_that_dies_or_hangs_is_named_and_none_is_left(fault, cause):
    env, workers = with_fault_in_row_3(fault, parallel=2, timeout=1)
    with pytest.raises(WorkerError, match=f"environments 2 to 3 {cause}.*ran number 3") as caught:
        env.step([2] * 4)
    assert caught.value.row == 3
    assert [worker.is_alive() for worker in workers] == [False, False]
    for call in (env.reset, partial(env.step, [0] * 4)):
        with pytest.raises(WorkerError, match="make a new"):
            call()
    env.close()


def test_a_worker_killed_between_steps_is_reported():
    env, workers = with_fault_in_row_3(None, parallel=2)
    workers[0].kill()
    with pytest.raises(WorkerError, match="killed by SIGKILL"):
        env.step([0] * 4)
    env.close()


def test_close_and_garbage_collection_end_dead_and_living_workers():
    env, workers = with_fault_in_row_3(None, parallel=2)
    workers[0].kill()
    env.close(), env.close()
    env, more = with_fault_in_row_3(None, parallel=2)
    del env
    assert [worker.is_alive() for worker in workers + more] == [False] * 4


def test_a_worker_that_cannot_make_its_env_is_named():
    with pytest.raises(WorkerError, match="environment 1 raised ZeroDivisionError"):
        BatchedEnvironment([Faulty, lambda: 1 / 0], parallel=2)


PARENT = """
import functools, signal, sys, spikeenv
from tests.fakes import Faulty
signal.signal(signal.SIGINT, signal.default_int_handler)
makers = [functools.partial(Faulty, "hang"), Faulty]
envs = [spikeenv.BatchedEnvironment(makers, parallel=2, start_method=m) for m in sys.argv[1:]]
envs[-1].reset()
envs[-1].step([2, 0])
"""


@pytest.mark.parametrize(
    ("start_methods", "how"), [(["fork"], "ctrl-c"), (["fork", "forkserver"], "kill")]
)
def test_no_worker_outlives_its_parent(start_methods, how):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command, root = [sys.executable, "-c", PARENT, *start_methods], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, start_new_session=True, **pipes) as parent:
        assert parent.stdout.readline() == "hanging\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        if how == "kill":
            parent.kill()
        else:
            os.killpg(parent.pid, signal.SIGINT)
        errors = parent.communicate(timeout=30)[1]
    assert len(children) >= 2 * len(start_methods)
    assert errors.count("Traceback") == (how == "ctrl-c")
    deadline = time.monotonic() + 10
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, children))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_do_not_heed_a_default_socket_timeout():
    socket.setdefaulttimeout(30)
    try:
        env, _ = with_fault_in_row_3(None, parallel=2)
    finally:
        socket.setdefaulttimeout(None)
    with env:
        time.sleep(0.05)
        assert env.step([0] * 4)[4]["first"].tolist() == [False] * 4


def test_a_forked_child_is_refused_and_leaves_the_games_alone():
    env, _ = with_fault_in_row_3(None, parallel=2)
    keys = env.step([0] * 4)[4]["spike_key"]

    def use():
        with pytest.raises(RuntimeError, match="only in the process that made it"):
            env.step([0] * 4)
        env.close()

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join()
    with env:
        assert child.exitcode == 0
        assert (env.step([0] * 4)[4]["spike_key"] - keys).tolist() == [1] * 4
        with pytest.raises(TypeError, match="state_dict"):
            copy.deepcopy(env)


def test_closing_frees_the_workers_descriptors():
    def opened_and_closed():
        with BatchedEnvironment(Faulty, 2, parallel=2) as env:
            env.reset(seed=0)
        return env

    kept = [opened_and_closed()]  # the first also opens multiprocessing's shared memory
    before = psutil.Process().num_fds()
    kept += [opened_and_closed() for _ in range(3)]
    assert psutil.Process().num_fds() < before + 5


def test_a_fault_in_a_ready_vector_env_needs_a_reset():
    env = BatchedEnvironment(SyncVectorEnv([Faulty, partial(Faulty, "raise")]))
    env.reset(seed=0)
    with pytest.raises(KeyError, match="cartridge"):
        env.step([2, 2])
    with pytest.raises(ResetNeeded, match="last call failed"):
        env.step([0, 0])
