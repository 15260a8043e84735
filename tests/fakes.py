"""Small scriptable envs."""

import copy
import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class ScriptedGame(gymnasium.Env):
    """Observes [games begun, steps taken, last action + 1] / 100 and pays 2 a step.

    `lives` lists the lives after 0, 1, 2, ... steps; the game ends with its last entry.
    `played` lists each game's actions by meaning.
    """

    replayable = False  # it counts games

    def __init__(self, lives=(0,) * 100, meanings=("NOOP", "FIRE", "LEFT", "RIGHT")):
        self.lives, self.meanings = lives, meanings
        self.observation_space = spaces.Box(0, 1, (3,))
        self.action_space = spaces.Discrete(len(meanings))
        self.played = []

    def get_action_meanings(self):
        return list(self.meanings)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.played.append([])
        return self._observe(-1), {"lives": self.lives[0]}

    def step(self, action):
        game = self.played[-1]
        assert len(game) < len(self.lives) - 1, "a finished game was stepped"
        game.append(self.meanings[action])
        over = len(game) == len(self.lives) - 1
        return self._observe(action), 2.0, over, False, {"lives": self.lives[len(game)]}

    def _observe(self, action):
        return np.float32([len(self.played), len(self.played[-1]), action + 1]) / 100


class Noise(gymnasium.Env):
    """Random 6x5 colour images that depend on the action, with random lives and endings.

    It reuses its observation's buffer, as some real envs do.
    """

    replayable = True
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, length=None, render_mode=None):
        self.length, self.render_mode = length, render_mode
        self.observation_space = spaces.Box(0, 255, (6, 5, 3), np.uint8)
        self.action_space = spaces.Discrete(3)
        self.screen = np.zeros((6, 5, 3), np.uint8)

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "LEFT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.lives = 0, 3
        return self._observe(0), {"lives": 3}

    def step(self, action):
        self.steps += 1
        if self.length is None:
            self.lives -= self.np_random.random() < 0.3
        terminated = bool(self.lives == 0 or self.steps == self.length)
        reward = float(self.np_random.normal())
        return self._observe(action), reward, terminated, self.steps == 11, {"lives": self.lives}

    def _observe(self, action):
        self.screen[:] = self.np_random.integers(0, 250, self.screen.shape) + action
        return self.screen

    def render(self):
        return self.screen.copy()


class Sampled(gymnasium.Env):
    """Observes samples of any space, and keeps the last action."""

    replayable = True

    def __init__(self, observation_space, action_space=None):
        self.observation_space = copy.deepcopy(observation_space)  # it holds the generator
        self.action_space = action_space or spaces.Discrete(2)
        self.action = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        self.action = action
        return self.observation_space.sample(), 0.0, False, False, {}


class Faulty(Noise):
    """On action 2 it does as `fault` says: "raise", "die" or "hang"."""

    def __init__(self, fault=None):
        super().__init__(length=5)
        self.fault = fault

    def step(self, action):
        if action == 2 and self.fault == "raise":
            raise KeyError("the cartridge fell out")
        if action == 2 and self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if action == 2 and self.fault == "hang":
            print("hanging", flush=True)
            time.sleep(60)
        return super().step(action)


class Scripted(gymnasium.Env):
    """Observes the given values in turn, whatever its space says, and pays `reward` a step."""

    def __init__(self, observation_space, observations, reward=0.0):
        self.observation_space, self.action_space = observation_space, spaces.Discrete(2)
        self.observations, self.reward = observations, reward

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observations[0], {}

    def step(self, action):
        self.steps += 1
        observation = self.observations[self.steps % len(self.observations)]
        return observation, self.reward, False, False, {}
