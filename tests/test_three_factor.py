"""The example in which spiking neurons learn CartPole by a local rule."""

import numpy as np

from examples import cartpole_three_factor as example


class WithoutBroadcast(example.Network):
    def reinforce(self, td_error):
        super().reinforce(0.0)


def last_scores(network):
    """The last 5 of 15 games."""
    with example.make_env() as env:
        env.reset(seed=100)
        return [example.play(env, network) for _ in range(15)][-5:]


def test_it_learns_to_balance_the_pole():
    assert np.mean(last_scores(example.Network(seed=100))) > 100  # random play scores 22


def test_it_learns_nothing_without_the_broadcast_signal():
    network = WithoutBroadcast(seed=100)
    assert np.mean(last_scores(network)) < 40
    assert network.traces.any() and not network.weights.any()


def test_the_command_prints_each_game(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["example", "--games", "2"])
    example.main()
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["game 1", "game 2"]
