"""A reference spiking agent, and what your own training script needs besides its algorithm."""

from spikeenv.training._evaluate import evaluate
from spikeenv.training._run import Run
from spikeenv.training._train import load, train

__all__ = ["Run", "evaluate", "load", "train"]
