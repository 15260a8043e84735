"""Imports the peer libraries that tests and benchmarks compare against.

They are installed without their dependencies (see requirements/peers.txt). The packages below
serve only their datasets and loggers, so stand-ins are enough.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from unittest.mock import MagicMock

_UNUSED = {"torchvision", "torchaudio", "librosa", "expelliarmus", "importRosbag", "scienceplots"}
_UNUSED |= {"optuna", "torchmetrics"}  # spike-encoding's search for a threshold


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in _UNUSED:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        def attribute(name):
            if name.startswith("__"):
                raise AttributeError(name)
            # Peers subclass the classes, which a mock instance does not allow.
            return type(name, (), {}) if name[0].isupper() else MagicMock()

        module.__getattr__ = attribute


class _Brian2Units(importlib.abc.MetaPathFinder):
    """Brian2 2.9, the last for Python 3.11, wraps `ndarray.ptp`, which NumPy 2.4 has dropped."""

    class Loader(importlib.machinery.SourceFileLoader):
        def get_code(self, name):
            source = self.get_source(name).replace("(np.ndarray.ptp)", "(np.ptp)")
            return compile(source, self.path, "exec")

    def find_spec(self, name, path=None, target=None):
        if name != "brian2.units.fundamentalunits":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = self.Loader(name, spec.origin)
        return spec


def load(name):
    """The real module `name` of a library in requirements/peers.txt, or of snnTorch."""
    if not any(isinstance(finder, _StandIns) for finder in sys.meta_path):
        sys.meta_path[:] = [_Brian2Units(), *sys.meta_path, _StandIns()]
    return importlib.import_module(name)


def bindsnet_environment(name, **options):
    """BindsNET's own GymEnvironment, with the id that ALE dropped registered while it is made."""
    import gymnasium

    environment = load("bindsnet.environment")
    dropped = "BreakoutDeterministic-v4"
    kwargs = {**gymnasium.spec("BreakoutNoFrameskip-v4").kwargs, "frameskip": 4}
    gymnasium.register(dropped, "ale_py.env:AtariEnv", kwargs=kwargs)
    try:
        return environment.GymEnvironment(name, **options)
    finally:
        del gymnasium.registry[dropped]
