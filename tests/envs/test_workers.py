"""Workers in programs as people run them: threaded, suspended, unguarded, or inside a loader."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import loky
import numba
import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from spikeenv import BatchedEnvironment, WorkerError
from spikeenv._core.limits import SizeError
from tests.fakes import Faulty, Noise

ROOT = Path(__file__).parents[2]


@contextmanager
def running(folder, program, *arguments):
    """The program as a script in a process group of its own, with no limit on its threads."""
    (script := folder / "program.py").write_text(program)
    variables = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    with subprocess.Popen(
        [sys.executable, script, *arguments],
        env={**variables, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output_of(folder, program, *arguments):
    with running(folder, program, *arguments) as process:
        return process.communicate(timeout=100)[0]


def with_workers(*arguments, **options):
    before = set(multiprocessing.active_children())
    env = BatchedEnvironment(*arguments, **options)
    env.reset(seed=0)
    return env, list(set(multiprocessing.active_children()) - before)


THREADED = """
import cv2, numpy as np, spikeenv, torch
from tests.fakes import Noise
torch.set_num_threads(3), cv2.setNumThreads(3)  # whatever the number of cores

def through_torch_and_opencv(frame):
    large = torch.nn.functional.interpolate(torch.tensor(frame)[None].float(), (600, 600))
    blurred = cv2.GaussianBlur(large.sin().abs()[0, 0].numpy(), (9, 9), 0)
    return cv2.resize(blurred, (1200, 1200))[None, ::150, ::150]

def choosing_threads(count):
    torch.set_num_threads(count), cv2.setNumThreads(count)
    return Noise()

class Counting(Noise):
    def reset(self, **options):
        return super().reset(**options)[0], {"threads": torch.get_num_threads()}

def played(makers, **options):
    options |= {"preprocess": through_torch_and_opencv, "timeout": 10, "start_method": "fork"}
    with spikeenv.BatchedEnvironment(makers, **options) as env:
        threads = env.reset(seed=0)[1].get("threads")
        return env.step([0, 1, 2])[4]["gym_obs"], threads

expected, _ = played([Noise] * 3)
most = 1 if torch.__version__ < "2.7" else 2  # a limit that docs/batches.md states
makers = [Counting, lambda: choosing_threads(1), lambda: choosing_threads(most)]
frames, threads = played(makers, parallel=3)
print(np.allclose(frames, expected, atol=1e-5), expected.std() > 0.1, threads[0])
again, _ = played([Noise] * 3)
print(torch.get_num_threads(), cv2.getNumThreads(), np.array_equal(again, expected))
"""


def test_forked_workers_use_torch_and_opencv_after_the_parent_ran_their_threads(tmp_path):
    assert output_of(tmp_path, THREADED) == "True True 1\n3 3 True\n"


def suspend_job():
    os.killpg(0, signal.SIGSTOP)
    time.sleep(0.1)


class Suspending(Noise):
    """On action 1 it suspends its whole job twice: in the step, and in the middle of its answer."""

    def step(self, action):
        def send_half(end, data):
            if "send" not in vars(socket.socket):  # the second half
                return end.send(data)
            del socket.socket.send
            count = end.send(data[: len(data) // 2])
            time.sleep(0.1)  # for the parent to begin reading
            suspend_job()
            return count

        if action == 1:
            suspend_job()
            socket.socket.send = send_half
        return super().step(action)


def test_a_suspended_job_goes_on_and_exits_though_its_workers_ignore_sigterm():
    left_open = []

    def train():
        os.setsid()
        signal.signal(signal.SIGTERM, lambda *_: None)  # as one that saves on a scheduler's warning
        env, _ = with_workers(Suspending, 2, parallel=2, timeout=1.5, start_method="fork")
        left_open.append(env)
        assert env.step([1, 0])[4]["first"].tolist() == [False, False]

    (job := multiprocessing.get_context("fork").Process(target=train)).start()
    try:
        for _ in range(2):
            assert os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1])
            time.sleep(1.7)
            os.killpg(job.pid, signal.SIGCONT)
        job.join(30)
        assert job.exitcode == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)


def test_compiling_a_kernel_is_no_hang():
    def slow_to_compile():
        pass

    class Compiling(Noise):
        def step(self, action):
            @numba.extending.overload(slow_to_compile)
            def _():
                time.sleep(1)
                return lambda: None

            numba.njit(lambda: slow_to_compile())()
            return super().step(action)

    env, _ = with_workers(Compiling, 1, parallel=1, timeout=0.5)
    with env:
        assert env.step([0])[4]["first"].tolist() == [False]


UNGUARDED = """
import numpy as np, spikeenv
table = np.ones(1_000_000, np.float32)
spikeenv.BatchedEnvironment(
    "CartPole-v1", 1, preprocess=lambda x: table[:4], parallel=1, start_method="spawn"
)
"""


def test_spawning_with_no_guard_and_a_large_stage_names_the_guard(tmp_path):
    last_line = output_of(tmp_path, UNGUARDED).splitlines()[-1]
    assert "WorkerError: The worker of sub-environment 0 exited with status 1" in last_line
    assert "if __name__ == '__main__':" in last_line


class Echo(Noise):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], options or {}


LARGE = {"payload": np.arange(500_000)}  # many times what a socket holds


def test_large_calls_and_answers_arrive_whole():
    with BatchedEnvironment(Echo, 2, parallel=2) as env:
        for _ in range(2):
            assert np.array_equal(env.reset(options=LARGE)[1]["payload"], [LARGE["payload"]] * 2)


def test_an_argument_that_cannot_be_sent_costs_no_worker():
    with BatchedEnvironment(Echo, 2, parallel=2) as env:
        with pytest.raises(TypeError, match="must be picklable: cannot pickle"):
            env.reset(options={"lock": threading.Lock()})
        assert env.reset(options={"level": 3})[1]["level"].tolist() == [3, 3]


@pytest.mark.parametrize("options", [None, LARGE], ids=["small", "large"])
def test_loading_into_a_stopped_worker_ends_at_the_timeout(options):
    env, (worker,) = with_workers(Noise, 2, parallel=1, timeout=1)
    env.reset(options=options)
    state = env.state_dict()
    os.kill(worker.pid, signal.SIGSTOP)
    with pytest.raises(WorkerError, match="hung for longer than timeout=1 "):
        env.load_state_dict(state)
    assert not worker.is_alive()


class HalfAnswering(Noise):
    """In its worker, the answer to a step breaks off in the middle with the signal `how`."""

    def __init__(self, how):
        super().__init__()
        self.how = how

    def step(self, action):
        def send_half(end, data):
            end.sendall(data[: len(data) // 2])
            os.kill(os.getpid(), self.how)

        socket.socket.send = send_half
        return super().step(action)


@pytest.mark.parametrize(("how", "cause"), [(signal.SIGSTOP, "hung"), (signal.SIGKILL, "SIGKILL")])
def test_half_an_answer_is_not_waited_for(how, cause):
    env, (worker,) = with_workers(partial(HalfAnswering, how), 1, parallel=1, timeout=0.5)
    with pytest.raises(WorkerError, match=cause):
        env.step([0])
    assert not worker.is_alive()


def test_closing_lets_envs_close_and_kills_a_stopped_worker(tmp_path, monkeypatch):
    class Closing(Noise):
        def close(self):
            (tmp_path / str(os.getpid())).touch()

    monkeypatch.setattr("spikeenv._envs.batch.workers.process._CLOSE_SECONDS", 0.5)
    env, (stopped, healthy) = with_workers(Closing, 2, parallel=2)
    psutil.Process(stopped.pid).suspend()
    env.close()
    assert (stopped.exitcode, healthy.exitcode) == (-signal.SIGKILL, 0)
    assert (tmp_path / str(healthy.pid)).exists()


def wait_for(path):
    for _ in range(10_000):
        if path.exists():
            return
        time.sleep(0.002)
    raise TimeoutError(path)


class Gated(Noise):
    """A render, and a step with action 1, make the file `inside` and wait for the file `go`."""

    replayable = True

    def __init__(self, folder):
        super().__init__(length=9, render_mode="rgb_array")
        self.folder = folder

    def render(self):
        (self.folder / "inside").touch()
        wait_for(self.folder / "go")
        return super().render()

    def step(self, action):
        if action == 1:
            self.render()
        return super().step(action)


@pytest.mark.parametrize("parallel", [False, 2])
def test_calls_during_a_step_are_refused_and_do_no_harm(parallel, tmp_path):
    env, _ = with_workers(partial(Gated, tmp_path), 2, parallel=parallel)
    state = env.state_dict()
    calls = [env.state_dict, env.reset, lambda: env.step([0, 0])]
    calls += [partial(env.load_state_dict, state), *([env.render] if parallel else [])]
    with env, ThreadPoolExecutor() as threads:
        step = threads.submit(env.step, [0, 1])
        wait_for(tmp_path / "inside")
        for call in calls:
            with pytest.raises(RuntimeError, match=r"during step\(\).*between steps"):
                call()
        (tmp_path / "go").touch()
        disturbed = [step.result()[0], env.step([2, 0])[0]]
        env.load_state_dict(state)
        assert torch.stack(disturbed).equal(torch.stack([env.step([0, 1])[0], env.step([2, 0])[0]]))


def test_a_step_waits_for_a_thread_that_only_reads(tmp_path):
    env, _ = with_workers(partial(Gated, tmp_path), 1, parallel=1)
    with env, ThreadPoolExecutor() as threads:
        render = threads.submit(env.render)
        wait_for(tmp_path / "inside")
        threading.Timer(0.1, (tmp_path / "go").touch).start()
        after = env.step([0])[4]["gym_obs"]
        env.reset(seed=0)
        assert np.array_equal(render.result(), env.render())
        assert np.array_equal(after, env.step([0])[4]["gym_obs"])


def test_a_serial_batch_renders_from_on_frame():
    envs, renders = [], []
    options = {"on_frame": lambda *_: renders.extend(env.render() for env in envs)}
    envs.append(BatchedEnvironment(partial(Noise, 9, "rgb_array"), 1, **options))
    envs[0].reset(seed=0)
    assert np.shape(renders[-1]) == (1, 6, 5, 3)


def test_closing_from_another_thread_ends_a_step_that_hangs(monkeypatch):
    monkeypatch.setattr("spikeenv._envs.batch.workers.process._CLOSE_SECONDS", 0.3)
    env, (worker,) = with_workers(partial(Faulty, "hang"), 1, parallel=1, timeout=None)
    (closing := threading.Timer(0.3, env.close)).start()
    with pytest.raises(WorkerError, match="closed during this call"):
        env.step([2])
    closing.join()
    assert not worker.is_alive()


def first_spikes(parallel):
    return BatchedEnvironment(Noise, 2, parallel=parallel).reset(seed=0)[0]


def test_a_worker_of_joblib_may_start_workers_from_an_id_without_a_version():
    def play():
        import gymnasium

        import spikeenv

        entry_point = "gymnasium.envs.classic_control:CartPoleEnv"
        gymnasium.register("Mine-v0", entry_point, max_episode_steps=9)
        gymnasium.register("Mine-v1", entry_point, max_episode_steps=1)
        results = []
        for method in (None, "spawn"):
            with spikeenv.BatchedEnvironment("Mine", 2, parallel=1, start_method=method) as env:
                results.append((env.reset(seed=0)[0].tolist(), env.step([0, 0])[3].tolist()))
        return results

    expected = BatchedEnvironment("CartPole-v1", 2).reset(seed=0)[0].tolist(), [True, True]
    with loky.ProcessPoolExecutor(1) as executor:
        assert executor.submit(play).result() == [expected] * 2


def test_a_data_loaders_worker_is_told_to_play_serially():
    loader = iter(DataLoader([False, 2], None, num_workers=1, collate_fn=first_spikes))
    assert next(loader).equal(first_spikes(False))
    with pytest.raises(RuntimeError, match=r"DataLoader.*parallel=False"):
        next(loader)


@pytest.mark.parametrize("rows", [10**6, 10**30])
@pytest.mark.parametrize("parallel", [False, 2])
def test_absurdly_many_rows_are_refused_before_any_is_made(rows, parallel):
    with pytest.raises(SizeError, match=f"{rows:,} envs.*SPIKEENV_MAX_GIB"):
        BatchedEnvironment(lambda: pytest.fail("An env was made."), rows, parallel=parallel)


def test_a_hundred_thousand_rows_are_not_refused():
    with pytest.raises(ZeroDivisionError):  # from making the first
        BatchedEnvironment(lambda: 1 / 0, 100_000)
