"""What `Run` and `evaluate` refuse, and what they must not lose."""

import errno
import random
import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from spikeenv import BatchedEnvironment, record
from spikeenv._core.seeding import globals_kept
from spikeenv.encoders import RegularEncoder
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
    settings["lr"] = 0.5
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


def normalised_cartpole():
    return gymnasium.wrappers.NormalizeReward(gymnasium.make("CartPole-v1"))


def run_of(folder, envs, weight=0.0):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, weight)
    return Run(folder, envs, total_steps=100, parts={"layer": layer}), layer


def test_envs_that_cannot_be_saved_are_named_at_the_start_and_the_rest_resumes(tmp_path):
    envs = BatchedEnvironment(normalised_cartpole, 2)
    run, _ = run_of(tmp_path, envs, weight=3.0)
    with pytest.warns(UserWarning, match="not the envs.*NormalizeReward"):
        run.start(50)
    for _ in range(12):
        run.count(envs.step([1, 1])[4])
    with warnings.catch_warnings(action="error"):  # it has been said
        run.save()

    resumed, layer = run_of(tmp_path, BatchedEnvironment(normalised_cartpole, 2))
    with pytest.warns(UserWarning, match="begin new games"):
        spikes, _ = resumed.resume()
    assert (layer.weight.item(), resumed.steps, resumed.games) == (3, 24, run.games)
    assert len(run.games) == 2
    assert spikes.equal(envs.reset(seed=50 + 24)[0])


@pytest.mark.parametrize("fault", ["Ctrl-C", "Ctrl-C with workers", "closed"])
def test_the_weights_are_saved_whatever_has_become_of_the_envs(fault, tmp_path, monkeypatch):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    envs = cartpoles(parallel="workers" in fault)
    run, _ = run_of(tmp_path, envs, weight=3.0)
    run.start(0)
    run.count(envs.step([0] * 4)[4])
    if fault == "closed":
        envs.close()
    else:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("gymnasium.envs.classic_control.CartPoleEnv.step", interrupt)
            patch.setattr("socket.socket.recv_into", interrupt)
            envs.step([0] * 4)
    # Even where warnings are errors, the file is written first.
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="not the envs"):
        run.save()
    envs.close()

    resumed, layer = run_of(tmp_path, envs := cartpoles())
    with pytest.warns(UserWarning, match="begin new games"):
        resumed.resume()
    assert (layer.weight.item(), resumed.steps) == (3, 4)
    envs.step([0] * 4)
    resumed.save()
    assert torch.load(tmp_path / "checkpoint.pt")["envs"] is not None


def test_a_save_touches_no_file_of_another(tmp_path):
    (tmp_path / "checkpoint.partial").write_text("my notes")
    (run, _), (rival, _) = run_of(tmp_path, cartpoles(), 1.0), run_of(tmp_path, cartpoles(), 2.0)
    run.start(0), rival.start(0)
    run.save(), run.save()
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.partial", "checkpoint.pt"}
    assert (tmp_path / "checkpoint.partial").read_text() == "my notes"

    def weights():
        return {p.name: torch.load(p)["parts"]["layer"]["weight"] for p in tmp_path.glob("*.pt")}

    with pytest.raises(FileExistsError) as refusal:
        rival.save()
    (spare,) = weights().keys() - {"checkpoint.pt"}
    assert spare in str(refusal.value)
    assert weights() == {"checkpoint.pt": 1, spare: 2}

    shutil.move(tmp_path / spare, tmp_path / "checkpoint.pt")  # so it is no longer `run`'s
    with pytest.raises(FileExistsError):
        run.save()
    assert weights()["checkpoint.pt"] == 2


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_never_saved(value, tmp_path):
    run, layer = run_of(tmp_path, cartpoles(), 3.0)
    layer.register_buffer("mask", torch.tensor(-np.inf))
    run.start(0)
    run.save()
    torch.nn.init.constant_(layer.weight, value)
    with pytest.raises(ValueError, match="'layer' holds NaN or infinity"):
        run.save()
    assert torch.load(tmp_path / "checkpoint.pt")["parts"]["layer"]["weight"] == 3


def test_a_save_with_no_room_names_the_file_and_keeps_the_last(tmp_path):
    resource = pytest.importorskip("resource")
    run = Run(tmp_path, cartpoles(), total_steps=1, parts={"layer": torch.nn.Linear(300, 300)})
    run.start(0)
    run.save()
    saved, limits = (tmp_path / "checkpoint.pt").read_bytes(), resource.RLIMIT_FSIZE
    before = resource.getrlimit(limits)
    with pytest.raises(OSError, match=r"checkpoint\.pt") as refusal:
        resource.setrlimit(limits, (100_000, before[1]))
        try:
            run.save()
        finally:
            resource.setrlimit(limits, before)
    assert refusal.value.errno == errno.EFBIG
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]


def test_resuming_deletes_the_draft_of_a_killed_save_and_a_live_one_still_saves(
    tmp_path, monkeypatch
):
    def resume_meanwhile(descriptor):
        monkeypatch.undo()
        assert len(list(tmp_path.iterdir())) == 2 and len(list(tmp_path.glob("*.pt"))) == 1
        run_of(tmp_path, cartpoles())[0].resume()
        assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]

    run, layer = run_of(tmp_path, cartpoles())
    run.start(0)
    run.save()
    torch.nn.init.constant_(layer.weight, 3)
    monkeypatch.setattr("os.fsync", resume_meanwhile)
    run.save()
    assert torch.load(tmp_path / "checkpoint.pt")["parts"]["layer"]["weight"] == 3


@pytest.mark.filterwarnings("ignore:.*new games")
@pytest.mark.parametrize("lacks", [(), ("envs",), ("env_config",), ("envs", "env_config")])
def test_a_run_under_the_earlier_default_is_refused_with_the_argument_to_add(lacks, tmp_path):
    def landers(**options):
        return BatchedEnvironment("LunarLander-v3", 1, RegularEncoder(4), **options)

    run, _ = run_of(tmp_path, landers(preprocess="auto"), 3.0)
    run.start(0)
    run.save()
    saved = torch.load(tmp_path / "checkpoint.pt")
    kept = {key: value for key, value in saved.items() if key not in lacks}
    torch.save({"envs": None} | kept, tmp_path / "checkpoint.pt")
    with pytest.raises(ValueError, match="Add preprocess='auto'"):
        run_of(tmp_path, landers())[0].resume()
    resumed, layer = run_of(tmp_path, landers(preprocess="auto"))
    resumed.resume()
    assert layer.weight == 3


def test_a_file_in_place_of_the_folder_is_refused_at_the_start(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(NotADirectoryError, match="notes is a file"):
        run_of(tmp_path / "notes/run", cartpoles())[0].start(0)


@pytest.fixture
def card(monkeypatch):
    """A generator that torch.cuda presents as that of its one card."""
    generator = torch.Generator().manual_seed(1)
    stand_ins = {
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "get_rng_state": lambda index: generator.get_state(),
        "set_rng_state": lambda state, index: generator.set_state(state),
        "manual_seed_all": generator.manual_seed,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    return generator


def test_a_policys_draws_on_a_gpu_repeat_in_evaluate_and_record(card, tmp_path):
    def play(name):
        before = card.get_state()
        scores = evaluate(cartpoles(), lambda spikes: torch.randint(2, (4,), generator=card))
        recording = record(
            "CartPole-v1",
            tmp_path / name,
            episodes=2,
            policy=lambda spikes: torch.randint(2, (1,), generator=card),
        )
        assert card.get_state().equal(before)
        return scores.tolist(), recording.read()["actions"].tolist()

    first = play("first.h5")
    card.manual_seed(2)
    assert play("second.h5") == first


@globals_kept()
def test_a_run_saves_the_gpus_generator(card, tmp_path):
    run, _ = run_of(tmp_path, cartpoles())
    run.start(0)
    run.save()
    draws = torch.rand(4, generator=card)
    run.resume()
    assert torch.rand(4, generator=card).equal(draws)


def test_the_logger_gets_each_game_and_what_is_logged():
    envs, logged = BatchedEnvironment("CartPole-v1", 2, autoreset="hold"), []
    run = Run(None, envs, total_steps=40, parts={}, logger=lambda *row: logged.append(row))
    run.start(0)
    while run.steps < 40:
        run.count(envs.step([1, 1])[4])
    run.log(loss=torch.ones(1, requires_grad=True) / 4)
    # In CartPole a game's score is its length.
    games = [(name, score, steps) for steps, score in run.games for name in ("score", "length")]
    assert logged == [*games, ("loss", 0.25, 40)]
    assert len(games) == 4
    with pytest.raises(ValueError, match="no folder"):
        run.save()


def test_a_game_that_outlasts_max_steps_counts_with_its_score_so_far():
    whole = evaluate(cartpoles(), lambda spikes: [1] * 4)
    assert whole.min() < 9 < whole.max()
    assert np.array_equal(
        evaluate(cartpoles(), lambda spikes: [1] * 4, max_steps=9), whole.clip(0, 9)
    )
