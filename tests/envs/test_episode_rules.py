import gymnasium
import numpy as np
import pytest

from spikeenv import BatchedEnvironment, EpisodeRules, GymEnvironment
from tests.fakes import ScriptedGame

THREE_LIVES = (3, 3, 2, 2, 2, 1, 1, 1, 0)


def scripted(game, **rules):
    return GymEnvironment(game, episode=EpisodeRules(**rules), clip_rewards=True, preprocess=None)


def episode(env, seed=None, action=None):
    """The lives at its start, its length, and its last info."""
    lives = env.reset(seed=seed)[1]["lives"]
    while True:
        *_, terminated, truncated, info = env.step(
            env.action_space.sample() if action is None else action
        )
        if terminated or truncated:
            return lives, env.episode_step_count, info
        assert "game" not in info


@pytest.mark.parametrize(
    ("life_loss", "starts", "lengths", "scores"),
    [
        ("ignore", [3, 3, 3, 3], [8, 8, 8, 8], [16, 16, 16, 16]),
        ("continue", [3, 2, 1, 3], [2, 3, 3, 2], [None, None, 16, None]),
        ("restart", [3, 3, 3, 3], [2, 2, 2, 2], [4, 4, 4, 4]),
    ],
)
def test_life_rules(life_loss, starts, lengths, scores):
    env = scripted(ScriptedGame(THREE_LIVES), life_loss=life_loss)
    played = [episode(env) for _ in range(4)]
    assert [(lives, length) for lives, length, _ in played] == list(
        zip(starts, lengths, strict=True)
    )
    assert [info.get("game", {}).get("score") for *_, info in played] == scores


def test_a_seeded_or_early_reset_starts_anew():
    env = scripted(ScriptedGame(THREE_LIVES), life_loss="continue")
    episode(env)
    assert episode(env, seed=0)[0] == 3
    assert env.reset()[1]["lives"] == 2
    assert env.reset()[1]["lives"] == 3


def test_gaining_a_life_ends_nothing_and_losing_it_does():
    env = scripted(ScriptedGame((2, 3, 3, 2, 2, 0)), life_loss="continue")
    assert episode(env)[1] == 3


def test_the_last_life_lasts_until_the_game_ends():
    env = scripted(ScriptedGame((1, 0, 0, 0)), life_loss="continue")
    assert episode(env)[2]["game"] == {"score": 6, "length": 3}


def test_noops_are_uniform_from_zero_and_go_by_meaning():
    game = ScriptedGame(meanings=("LEFT", "NOOP"))
    env = scripted(game, noop_max=3)
    for attempt in range(400):
        env.reset(seed=None if attempt else 0)
    assert np.bincount([len(actions) for actions in game.played]) == pytest.approx(
        [100] * 4, abs=30
    )
    assert {action for actions in game.played for action in actions} == {"NOOP"}
    assert env.noop_action == 1


@pytest.mark.parametrize("life_loss", ["ignore", "continue"])
def test_fire_follows_each_reset_and_lost_life_though_not_on_offer(life_loss):
    game = ScriptedGame(THREE_LIVES)
    env = scripted(game, fire=True, life_loss=life_loss, actions=["right", "LEFT"])
    while "game" not in (info := episode(env, action=1)[2]):
        pass
    assert game.played == [["FIRE", "LEFT", "FIRE", "LEFT", "LEFT", "FIRE", "LEFT", "LEFT"]]
    assert info["game"] == {"score": 16, "length": 8}
    assert (env.action_meanings, env.noop_action, env.action_space.n) == (
        ("RIGHT", "LEFT"),
        None,
        2,
    )


def test_a_game_that_ends_in_hidden_steps_gives_way_to_a_fresh_one():
    # ScriptedGame itself asserts that it is never stepped past its end.
    for lives in ((1, 1, 1, 0), (1, 0)):
        env = scripted(ScriptedGame(lives), noop_max=4, fire=True)
        assert [episode(env, seed)[0] for seed in range(20)] == [1] * 20
    env = scripted(ScriptedGame((2, 2, 1, 0)), fire=True, life_loss="continue")
    episode(env)
    info = env.reset()[1]
    assert (info["lives"], info["game"]) == (2, {"score": 6, "length": 3})


def test_only_the_stuck_env_is_unstuck_and_a_reset_clears_the_count():
    games = [ScriptedGame(), ScriptedGame()]
    makers = [lambda game=game: game for game in games]
    env = BatchedEnvironment(makers, episode=EpisodeRules(unstick_after=30))
    for steps in (20, 62):
        env.reset()
        for step in range(steps):
            env.step([2, 2 + step % 2])
    assert games[0].played[1] == (["LEFT"] * 30 + ["FIRE"]) * 2
    assert games[1].played[1] == ["LEFT", "RIGHT"] * 31


@pytest.mark.parametrize(
    ("name", "life_loss"),
    [
        ("ALE/Breakout-v5", "ignore"),
        ("ALE/Breakout-v5", "continue"),
        ("BreakoutNoFrameskip-v0", "ignore"),
    ],
)
def test_breakout_with_fire_ends_though_the_agent_does_nothing(name, life_loss):
    rules = EpisodeRules(fire=True, life_loss=life_loss)
    env = GymEnvironment(name, episode=rules, env_kwargs={"max_num_frames_per_episode": 3000})
    played = [episode(env, 0, action=0)]
    while "game" not in played[-1][2]:
        played.append(episode(env, action=0))
    assert [lives for lives, *_ in played] == ([5] if life_loss == "ignore" else [5, 4, 3, 2, 1])
    assert played[-1][2]["lives"] == 0


@pytest.mark.parametrize("life_loss", ["ignore", "continue", "restart"])
def test_the_game_score_is_the_emulators_under_clipping(life_loss):
    rewards = []
    bare = gymnasium.make("ALE/SpaceInvaders-v5")
    tapped = gymnasium.wrappers.TransformReward(bare, lambda r: rewards.append(r) or r)
    env = GymEnvironment(tapped, episode=EpisodeRules(7, life_loss, fire=True))
    info = episode(env, 0)[2]
    while "game" not in info:
        info = episode(env)[2]
    assert info["game"] == {"score": sum(rewards), "length": len(rewards)}
    assert max(rewards) > 1


@pytest.mark.parametrize(("game", "lacks"), [("Freeway", "FIRE"), ("VideoCheckers", "NOOP")])
def test_rules_pass_over_what_a_real_game_lacks(game, lacks):
    asked = {"fire": True, "unstick_after": 2} if lacks == "FIRE" else {"noop_max": 30}
    env = GymEnvironment(f"ALE/{game}-v5", episode=EpisodeRules(life_loss="continue", **asked))
    bare = gymnasium.make(f"ALE/{game}-v5")
    assert lacks not in env.action_meanings
    env.reset(seed=0), bare.reset(seed=0)
    for _ in range(20):
        assert env.step(1)[2] == bare.step(1)[2]
    assert np.array_equal(env.unwrapped.ale.getRAM(), bare.unwrapped.ale.getRAM())


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"life_loss": "contine"}, "Did you mean 'continue'"),
        ({"life_loss": True}, "life_loss must be one of"),
        ({"noop_max": -1}, "noop_max must be at least 0"),
        ({"frameskip": 0}, "frameskip must be at least 1"),
        ({"actions": "LEFT"}, "list of meanings"),
        ({"actions": [0, 2]}, "list of meanings"),
        ({"actions": ["LEFT", "left"]}, "each once"),
        ({"actions": ["LEF"]}, "Did you mean 'LEFT'"),
    ],
)
def test_wrong_rules_are_refused(rules, message):
    with pytest.raises((ValueError, TypeError), match=message):
        scripted(ScriptedGame(), **rules)


def test_rules_that_need_meanings_are_refused_without_them():
    with pytest.raises(ValueError, match="Leave fire out"):
        scripted("CartPole-v1", fire=True)
