"""Runs the learning example, and tests `Run` and `evaluate`."""

import re
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import spikeenv
from spikeenv.training import Run, evaluate

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def torch_as_it_was():
    threads = torch.get_num_threads()
    with torch.random.fork_rng():
        yield
    torch.set_num_threads(threads)


def test_cartpole_learns(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("spikeenv.training._report._GIF_STEPS", 1)
    main = runpy.run_path(EXAMPLES / "cartpole_ppo.py")["main"]
    main(["--steps=6000", "--games=10", f"--out={tmp_path}"])
    printed = capsys.readouterr().out
    trained, at_random = map(float, re.findall(r"mean (\S+),", printed))
    assert 15 < at_random < 35
    assert trained > 150
    assert float(re.search(r"One more game scores (\d+)", printed)[1]) > 100


def plain_score(env_id, seed, action):
    """One game's score without spikeenv."""
    env = gymnasium.make(env_id)
    env.reset(seed=seed)
    score, over = 0, False
    while not over:
        _, reward, terminated, truncated, _ = env.step(action)
        score, over = score + reward, terminated or truncated
    return score


@pytest.mark.parametrize("autoreset", ["next_step", "same_step", "hold"])
def test_evaluate_scores_each_rows_first_game(autoreset):
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 8, autoreset=autoreset)
    expected = [plain_score("CartPole-v1", 3 + row, 1) for row in range(8)]
    assert len(set(expected)) > 1
    assert evaluate(envs, lambda spikes: [1] * 8, seed=3).tolist() == expected


def test_evaluate_plays_all_lives_and_does_not_clip():
    rules = spikeenv.EpisodeRules(life_loss="continue")
    envs = spikeenv.BatchedEnvironment("ALE/SpaceInvaders-v5", 1, episode=rules, autoreset="hold")
    expected = plain_score("ALE/SpaceInvaders-v5", 0, 1)
    assert expected > 100
    assert evaluate(envs, lambda spikes: [1], seed=0).tolist() == [expected]


def test_random_play_follows_the_seed():
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 8)
    scores = evaluate(envs, None, seed=0)
    assert np.array_equal(evaluate(envs, None, seed=0), scores)
    assert not np.array_equal(evaluate(envs, None, seed=100), scores)


def test_a_policy_may_ask_for_info():
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 2, autoreset="hold")

    def lean_into_the_fall(spikes, info):
        return (info["gym_obs"][:, 2] + info["gym_obs"][:, 3] > 1).astype(int)

    assert evaluate(envs, lean_into_the_fall, seed=0).min() > 99


def test_the_curve_shows_the_games_that_were_played(tmp_path):
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 2, autoreset="hold")
    run = Run(tmp_path, envs, total_steps=40, parts={})
    run.start(0)
    assert len(run.learning_curve().lines[0].get_xdata()) == 0
    while run.steps < 40:
        run.count(envs.step([1, 1])[4])
    scores = sorted(plain_score("CartPole-v1", seed, 1) for seed in (0, 1))
    assert run.games == [(2 * score, score) for score in scores]
    ax = Figure().add_subplot()
    assert run.learning_curve(baseline=22, ax=ax) is ax
    means, games, baseline = ax.lines
    assert list(games.get_ydata()) == scores
    assert list(means.get_ydata()) == [scores[0], np.mean(scores)]
    assert baseline.get_ydata()[0] == 22


def test_a_checkpoint_is_never_lost(tmp_path, monkeypatch):
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 2)
    run = Run(tmp_path, envs, total_steps=100, parts={"policy": torch.nn.Linear(4, 2)})
    with pytest.raises(FileNotFoundError, match=r"checkpoint\.pt"):
        run.resume()
    run.start(0)
    run.save()
    saved = (tmp_path / "checkpoint.pt").read_bytes()
    with pytest.raises(FileExistsError, match="Resume it"):
        Run(tmp_path, envs, total_steps=100, parts={}).start(0)
    with pytest.raises(ValueError, match=r"\['policy'\].*\['actor'\]"):
        Run(tmp_path, envs, total_steps=100, parts={"actor": torch.nn.Linear(4, 2)}).resume()
    assert (tmp_path / "checkpoint.pt").read_bytes() == saved


def test_the_wrong_kind_of_env_is_named(tmp_path):
    env = spikeenv.GymEnvironment("CartPole-v1")
    with pytest.raises(TypeError, match="BatchedEnvironment"):
        evaluate(env, None, seed=0)
    with pytest.raises(TypeError, match="BatchedEnvironment"):
        Run(tmp_path, env, total_steps=100, parts={})
