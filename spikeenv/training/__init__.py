"""What a training script needs besides its algorithm: progress, checkpoints and evaluation."""

from spikeenv.training._evaluate import evaluate
from spikeenv.training._run import Run

__all__ = ["Run", "evaluate"]
