"""Where release 1.0.0 had `FrameSpace`. Stable-Baselines3's saved models hold it by this name."""

from spikeenv._core.spaces import FrameSpace

__all__ = ["FrameSpace"]
