"""Reads actions in the forms that users give them, and refuses the rest before a game moves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv._core.nested import children, joined, stacked
from spikeenv._core.spaces import as_box


class ActionReader:
    """Turns ints, arrays, tensors, lists and one-hot codes into members of `space`."""

    def __init__(self, space: Space[Any], meanings: Sequence[str] | None = None) -> None:
        self._space, self._meanings = space, meanings
        self._indices = range(0)
        if isinstance(space, spaces.Discrete):
            self._indices = range(int(space.start), int(space.start + space.n))
        self._parts = {key: ActionReader(part) for key, part in children(space).items()}
        box = as_box(space)
        self._bounds = None
        self._vector_shape = (
            space.shape if isinstance(space, spaces.Box) and len(space.shape) == 1 else None
        )
        if isinstance(box, spaces.Box):
            # Finite, so that comparing with them also refuses infinity.
            self._bounds = np.nan_to_num(box.low), np.nan_to_num(box.high)
            self._ranges = np.transpose(self._bounds).tolist() if self._vector_shape else []

    def one(self, action: Any) -> Any:
        """One action, with or without a batch axis of 1."""
        if type(action) in (int, np.int64) and (index := int(action)) in self._indices:
            return index
        if self._is_legal_as_it_is(action):
            return action.copy()
        if self._parts:
            return joined(self._space, [r.one(part) for r, part in self._split(action)])
        if self._space.shape is None:
            return self._member(action)
        array = self._numbers(action)
        for rows in (array[None], array):
            if self._fits(rows.shape, 1):
                checked = self._checked(rows, in_batch=False)[0]
                return int(checked) if self._indices else checked
        raise ValueError(f"Expected one action, {self._wanted()}, got shape {array.shape}.")

    def _is_legal_as_it_is(self, action: Any) -> bool:
        if type(action) is not np.ndarray or action.shape != self._vector_shape:
            return False
        # Python compares a few numbers sooner than NumPy gets going.
        for place, value in enumerate(action.tolist()):
            low, high = self._ranges[place]
            if not (type(value) is float and low <= value <= high):
                return False
        return action.dtype is self._space.dtype

    def many(self, actions: Any, count: int) -> Any:
        """One action for each of `count` envs, as Gymnasium's batch of them."""
        listed = isinstance(actions, list)  # an action for each env, not Gymnasium's batch of parts
        if self._parts and not listed:
            return joined(self._space, [r.many(part, count) for r, part in self._split(actions)])
        if self._parts or self._space.shape is None:
            if len(actions) != count:
                raise ValueError(f"Expected {count} actions, one for each env, got {len(actions)}.")
            return stacked(self._space, [self.one(action) for action in actions])
        array = self._numbers(actions)
        if count == 1 and not self._fits(array.shape, 1):
            return np.array([self.one(array)])
        if not self._fits(array.shape, count):
            raise ValueError(
                f"Expected {count} actions, each {self._wanted()}, got shape {array.shape}."
            )
        return self._checked(array, in_batch=True)

    def _numbers(self, given: Any) -> Array:
        if isinstance(given, list | tuple) and not set(map(type, given)) <= {int, float}:
            given = [on_host(item) for item in given]
        try:
            array = np.asarray(on_host(given))
        except ValueError:
            raise ValueError(f"Actions must all have one shape, got {given!r}.") from None
        if array.dtype.kind not in "biuf":
            raise TypeError(f"An action must be {self._wanted()}, got {given!r}.")
        return array

    def _fits(self, shape: tuple[int, ...], count: int) -> bool:
        allowed = [self._space.shape]
        if self._indices:
            allowed += [(1,), (len(self._indices),)]
        elif self._space.shape == (1,):
            allowed.append(())
        return shape[:1] == (count,) and shape[1:] in allowed

    def _checked(self, rows: Array, in_batch: bool) -> Array:
        space: Any = self._space
        flat = rows.reshape(len(rows), -1)
        if not self._indices:
            with np.errstate(invalid="ignore", over="ignore"):
                values = rows.astype(space.dtype).reshape(len(rows), *space.shape)
            kept = values.reshape(flat.shape)
            intact = np.isfinite(kept) if space.dtype.kind == "f" else kept == flat
            if self._bounds is None:
                legal = intact.all(1) & np.array([space.contains(value) for value in values])
            else:
                low, high = (bound.ravel() for bound in self._bounds)
                legal = (intact & (kept >= low) & (kept <= high)).all(1)
        elif flat.shape[1] > 1:
            values = flat.argmax(1) + self._indices.start
            legal = (flat.max(1) == 1) & (np.count_nonzero(flat, axis=1) == 1)
        else:
            values = flat[:, 0]
            legal = (values >= self._indices.start) & (values < self._indices.stop)
            if values.dtype.kind == "f":
                legal &= values == np.floor(values)
        if not legal.all():
            row = int(legal.argmin())
            where = f" for sub-environment {row}" if in_batch else ""
            raise ValueError(
                f"The action {rows[row].tolist()}{where} is not legal: it must be {self._wanted()}."
            )
        checked: Array = values.astype(np.int64) if self._indices else values
        return checked

    def _wanted(self) -> str:
        if not self._indices:
            clip = " (clip it to these bounds)" if isinstance(self._space, spaces.Box) else ""
            return f"in {self._space}{clip}"
        named = f" ({', '.join(self._meanings)})" if self._meanings else ""
        return f"a whole number from {self._indices[0]} to {self._indices[-1]}{named} or one-hot"

    def _member(self, action: Any) -> Any:
        if not self._space.contains(action):
            raise ValueError(f"The action {action!r} is not legal: it must be {self._wanted()}.")
        return action

    def _split(self, action: Any) -> list[tuple["ActionReader", Any]]:
        if isinstance(self._space, spaces.Dict):
            fits = isinstance(action, Mapping) and action.keys() == self._parts.keys()
        else:
            fits = isinstance(action, list | tuple) and len(action) == len(self._parts)
        if not fits:
            raise ValueError(f"An action must have the parts of {self._space}, got {action!r}.")
        return [(reader, action[key]) for key, reader in self._parts.items()]
