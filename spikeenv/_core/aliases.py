"""Short names for the types of arrays and envs."""

from typing import Any, TypeAlias

import gymnasium
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Env: TypeAlias = gymnasium.Env[Any, Any]
Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Any, Any, bool, bool, Info]
