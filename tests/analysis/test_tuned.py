"""The table of envs: which envs get a row, and that its spikes carry their observations."""

import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium
import minigrid
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX
from minigrid.envs import EmptyEnv

from spikeenv import GymEnvironment, SpikeWarning, diagnose, fit_stages, preprocess
from spikeenv._frames.tuned import table, tuned_preprocess
from spikeenv.encoders import RegularEncoder
from tests.analysis.decoding import linear_decoder, played
from tests.fakes import Scripted
from tools import env_play
from tools import tuned as tool

gymnasium.register_envs(minigrid)

REGULAR = RegularEncoder(8)
PHYSICS = [env_id for family in tool.FAMILIES.values() for env_id in family.ids]
GAMES = [f"ALE/{game}-v5" for game in ("Casino", "Klax", "VideoChess", "VideoCube")]
pytestmark = pytest.mark.filterwarnings("error::spikeenv.SpikeWarning", "ignore:.*is out of date")


def row_of(env_id, **arguments):
    with gymnasium.make(env_id, **arguments) as env:
        return tuned_preprocess(env)


def findings_on(env_id, observations):
    """What `diagnose` finds when the row of `env_id` is shown these observations."""
    space = spaces.Box(-np.inf, np.inf, observations.shape[1:])
    env = GymEnvironment(Scripted(space, observations), REGULAR, preprocess=row_of(env_id))
    return diagnose(env, steps=len(observations), progress=False)


def test_every_box2d_and_mujoco_env_that_installs_is_covered():
    registered = {
        spec.id
        for spec in gymnasium.registry.values()
        if str(spec.entry_point).startswith(("gymnasium.envs.box2d", "gymnasium.envs.mujoco"))
    }
    variants = {"LunarLanderContinuous-v3", "BipedalWalkerHardcore-v3"}
    # "auto" suits CarRacing's picture, and Pusher-v4 needs MuJoCo 2.
    assert registered - {*PHYSICS, *variants} == {"CarRacing-v3", "Pusher-v4"}
    assert len(table()) == len(PHYSICS) + len(GAMES) + 1


@pytest.mark.parametrize(
    "env_id",
    [
        *PHYSICS,
        "LunarLanderContinuous-v3",
        "BipedalWalkerHardcore-v3",
        "MiniGrid-DoorKey-5x5-v0",
        "MiniGrid-Dynamic-Obstacles-6x6-v0",
        *GAMES,
    ],
)
def test_diagnose_finds_nothing_by_default_and_the_row_can_be_pasted(env_id):
    with GymEnvironment(env_id, REGULAR) as env:
        assert diagnose(env, steps=150, seed=3, progress=False) == []
        row = tuned_preprocess(env.unwrapped)
    assert row != "auto"
    assert eval(repr(row), {name: getattr(preprocess, name) for name in preprocess.__all__}) == row


@pytest.mark.parametrize("env_id", env_play.TRAINING_STEPS)
def test_diagnose_finds_nothing_in_a_trained_agents_play(env_id):
    observations = np.load(tool.TRAINED_PLAY)[env_id]
    assert findings_on(env_id, observations) == []
    if env_id != "LunarLander-v3":  # these two run, as random play never does
        assert observations[:, {"Hopper-v5": 5, "HalfCheetah-v5": 8}[env_id]].mean() > 1.5


def test_diagnose_finds_nothing_in_the_play_of_gymnasiums_walker():
    walk = env_play.played(gymnasium.make("BipedalWalker-v3"), env_play.gymnasiums_pilot, 600, 1)
    assert findings_on("BipedalWalker-v3", walk) == []


def test_gymnasiums_pilot_lands_from_the_spikes_alone():
    env = GymEnvironment("LunarLander-v3", REGULAR, keep_raw=True)
    counts, raw = played(env, 2000, 1)
    fields = counts.reshape(2000, 8, -1).swapaxes(0, 1)
    decoders, scores = list(map(linear_decoder, fields, np.transpose(raw))), []
    for seed in range(100, 105):
        spikes, info = env.reset(seed=seed)
        while "game" not in info:
            fields = spikes[0].sum(0).numpy().reshape(8, -1)
            state = np.array([decode(own) for decode, own in zip(decoders, fields, strict=True)])
            state[6:] = state[6:] > 0.5  # the pilot takes any other number than 0 for a contact
            spikes, *_, info = env.step(heuristic(env, state))
        scores.append(info["game"]["score"])
    assert np.mean(scores) >= 230


@pytest.mark.parametrize("view", [3, 7])
def test_every_symbol_of_minigrid_can_be_read_from_the_spikes(view):
    env_kwargs = {"agent_view_size": view}
    env = GymEnvironment("MiniGrid-DoorKey-5x5-v0", REGULAR, env_kwargs=env_kwargs, keep_raw=True)
    counts, raw = played(env, 120, 1)
    parts = env.split(counts)
    assert parts["direction"].argmax(1).tolist() == [o["direction"] for o in raw]
    symbols = parts["image"].reshape(120, 3, 11, view, view).argmax(2).transpose(0, 2, 3, 1)
    assert np.array_equal(symbols, [o["image"] for o in raw])
    assert max(*OBJECT_TO_IDX.values(), *COLOR_TO_IDX.values(), *STATE_TO_IDX.values()) < 11


@pytest.mark.parametrize(
    ("env_id", "box", "colours"),
    [
        ("ALE/VideoCube-v5", (26, 178, 28, 136), 7),  # six, and the background
        ("ALE/VideoChess-v5", (30, 178, 40, 112), 4),  # two of the board, two of the pieces
        ("ALE/Klax-v5", (36, 182, 48, 112), 5),
    ],
)
def test_the_colour_games_keep_their_colours_apart(env_id, box, colours):
    top, bottom, left, right = box
    counts, raw = played(GymEnvironment(env_id, REGULAR, keep_raw=True), 150, 0)
    seen = np.unique(np.array(raw[::5])[:, top:bottom, left:right] @ [1, 2**8, 2**16])
    codes = np.unique(counts[::5].transpose(0, 2, 3, 1) @ [1, 9, 81])
    assert len(seen) >= colours
    assert len(codes) >= colours


def test_casinos_cards_and_digits_keep_every_pixel():
    counts, raw = played(GymEnvironment("ALE/Casino-v5", REGULAR, keep_raw=True), 150, 0)
    white = np.array(raw).min(-1) > 200
    assert np.array_equal(counts[:, 0] > 0, white[:, 4:164:2, 8:152])
    assert np.count_nonzero(counts) / white.sum() == pytest.approx(0.5, 0.01)  # lines come in pairs


def test_a_game_gets_its_row_by_rom_for_either_screen_and_from_fit_stages():
    row = row_of("ALE/Klax-v5")
    assert row == row_of("ALE/Klax-v5", obs_type="grayscale") == fit_stages("ALE/Klax-v5")
    gray = GymEnvironment("ALE/Klax-v5", REGULAR, env_kwargs={"obs_type": "grayscale"})
    assert gray.reset(seed=0)[0].shape == (1, 8, 1, 146, 32)


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("LunarLander-v3", {"gravity": -8.0, "enable_wind": True}),
        ("Hopper-v5", {"ctrl_cost_weight": 0.1, "render_mode": "rgb_array"}),
        ("Ant-v5", {"healthy_z_range": [0.2, 1]}),
    ],
    ids=str,
)
def test_arguments_that_leave_the_observation_its_meaning_keep_the_row(env_id, arguments):
    assert row_of(env_id, **arguments) == row_of(env_id) != "auto"


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("CartPole-v1", {}),
        ("CarRacing-v3", {}),
        ("ALE/Pong-v5", {}),
        ("ALE/Klax-v5", {"obs_type": "ram"}),
        ("Hopper-v5", {"exclude_current_positions_from_observation": False}),
        ("Hopper-v5", {"terminate_when_unhealthy": False}),
        ("Walker2d-v4", {"healthy_angle_range": (-3, 3)}),
        ("Walker2d-v5", {"xml_file": "walker2d.xml"}),
        ("Ant-v4", {"use_contact_forces": True}),
        ("Ant-v5", {"contact_force_range": (-100, 100)}),
    ],
    ids=str,
)
def test_other_envs_and_other_meanings_get_no_row(env_id, arguments):
    assert row_of(env_id, **arguments) == "auto"


def test_a_users_model_of_the_same_name_gets_no_row(tmp_path):
    original = Path(gymnasium.make("Hopper-v5").unwrapped.fullpath)
    (tmp_path / original.name).write_text(original.read_text())
    assert row_of("Hopper-v5", xml_file=str(tmp_path / original.name)) == "auto"


@pytest.mark.parametrize("kind", [LunarLander, EmptyEnv])
def test_a_subclass_or_another_space_gets_no_row(kind):
    env = kind()
    assert tuned_preprocess(env) != "auto"
    assert tuned_preprocess(type(kind.__name__, (kind,), {})()) == "auto"
    env.observation_space = spaces.Box(-1, 1, (8,))
    assert tuned_preprocess(env) == "auto"


def test_another_packages_env_neither_reads_the_table_nor_imports_a_simulator():
    code = (
        "import sys, gymnasium; from spikeenv._frames.tuned import *\n"
        "tuned_preprocess(gymnasium.make('CartPole-v1')); assert not table.cache_info().misses\n"
        "table(); assert not {'torch', 'Box2D', 'mujoco', 'minigrid'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_script_makes_the_rows_that_are_shipped():
    name, row = tool.row_of("InvertedPendulum-v5", tool.FAMILIES["InvertedPendulum"], [])
    (made, fields), (shipped, shipped_fields) = row["stages"], table()[name]["stages"]
    assert made["low"] + made["high"] == pytest.approx(shipped["low"] + shipped["high"], 0.05)
    assert fields == shipped_fields
    for name, row in tool.WRITTEN.items():
        assert tomllib.loads(f"row = {tool.as_toml(row)}")["row"] == table()[name]


@pytest.mark.parametrize("name", ["MiniGrid-Fetch-5x5-N2-v0", "BabyAI-GoToObj-v0"])
def test_a_goal_in_text_is_not_dropped_in_silence_and_the_advice_sends_it(name):
    with pytest.warns(SpikeWarning, match="DictObservationSpaceWrapper"):
        GymEnvironment(name, REGULAR)
    wrapped = minigrid.wrappers.DictObservationSpaceWrapper(gymnasium.make(name))
    stages = fit_stages(wrapped, steps=50, progress=False)
    env = GymEnvironment(wrapped, REGULAR, preprocess=stages)
    missions = {env.split(env.reset(seed=s)[0])["mission"].numpy().tobytes() for s in range(6)}
    assert len(missions) > 1
