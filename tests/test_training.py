"""What `Run` and `evaluate` refuse, and what they must not lose."""

import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from spikeenv import BatchedEnvironment
from spikeenv._envs.policies import globals_kept
from spikeenv.training import Run, evaluate

# A checkpoint of format version 1. Neither it nor the values expected of it may be updated.
STORED = Path(__file__).with_name("run_v1")


def cartpoles(**options):
    return BatchedEnvironment("CartPole-v1", 4, **options)


def test_evaluate_resets_finished_rows_when_it_must():
    def push_left(spikes):
        return [0] * 4

    scores = [
        evaluate(cartpoles(autoreset=mode), push_left, seed=0) for mode in ("disabled", "hold")
    ]
    assert np.array_equal(*scores)
    assert len(set(scores[0])) > 1


def test_a_ready_vector_env_is_refused():
    with pytest.raises(TypeError, match="ready vector env"):
        evaluate(BatchedEnvironment(gymnasium.make_vec("CartPole-v1", 2)), None, seed=0)


def test_only_a_loadable_state_of_this_run_replaces_a_checkpoint(tmp_path):
    envs, optimizer = cartpoles(), torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    settings = optimizer.param_groups[0]
    run = Run(tmp_path, envs, total_steps=10, parts={"optimizer": optimizer})
    run.start(0)
    settings["lr"] = np.float64(0.25)
    run.save()
    settings["lr"] = np.zeros(2)
    with pytest.raises(TypeError, match="previous checkpoint is kept"):
        run.save()
    other = Run(tmp_path, envs, total_steps=10, parts={"optimizer": optimizer})
    with pytest.raises(FileExistsError, match="earlier run"):
        other.save()
    other.resume()
    assert optimizer.param_groups[0]["lr"] == 0.25
    with pytest.raises(TypeError, match="'log_std' has no state_dict"):
        Run(tmp_path, envs, total_steps=10, parts={"log_std": torch.zeros(1)})
    with pytest.raises(TypeError, match="parts must be a dict"):
        Run(tmp_path, envs, total_steps=10, parts=[optimizer])


@globals_kept()
def test_evaluate_seeds_the_policy_and_leaves_the_global_generators_alone():
    def guess(spikes):
        return (torch.randint(2, (4,)).numpy() + np.random.randint(2) + random.randrange(2)) % 2

    def seed_all(seed):
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)

    def draws():
        return torch.rand(()).item(), np.random.rand(), random.random()

    seed_all(1)
    undisturbed = draws()
    seed_all(1)
    scores = evaluate(cartpoles(), guess)
    assert draws() == undisturbed
    assert np.array_equal(evaluate(cartpoles(), guess, seed=0), scores)


@globals_kept()
def test_a_stored_checkpoint_keeps_its_meaning():
    envs, layer = BatchedEnvironment("CartPole-v1", 1), torch.nn.Linear(2, 1, bias=False)
    run = Run(STORED, envs, total_steps=20, parts={"layer": layer})
    _, info = run.resume()
    assert (run.steps, run.games, layer.weight.tolist()) == (12, [(8, 8.0)], [[0.5, -2]])
    assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(7))
    replayed = BatchedEnvironment("CartPole-v1", 1)
    replayed.reset(seed=0)
    expected = [replayed.step([1])[4] for _ in range(12)][-1]
    assert info["spike_key"] == expected["spike_key"]
    torch.testing.assert_close(envs.step([0])[0], replayed.step([0])[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not the checkpoint of a Run"),
        (b"some notes", "not the checkpoint of a Run"),
        (torch.zeros(2), "not the checkpoint of a Run"),
        ({"weight": torch.zeros(2)}, "not the checkpoint of a Run"),
        ({"format": "spikeenv-run", "version": 2}, "version 2.*Upgrade spikeenv"),
        ({"format": "spikeenv-run", "version": 1, "parts": {}}, "damaged: it has no envs"),
    ],
)
def test_a_foreign_or_newer_checkpoint_is_named(content, message, tmp_path):
    path = tmp_path / "checkpoint.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(ValueError, match=message):
        Run(tmp_path, cartpoles(), total_steps=1, parts={}).resume()
