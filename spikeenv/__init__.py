"""Gymnasium and Atari environments as spike trains."""

import lazy_loader

__version__ = "2.0.0"

# The exports are listed in __init__.pyi and load on first use, so workers never import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
