"""Keeps the calls on a batch apart, when other threads or signal handlers make them too."""

import time
from collections.abc import Callable
from functools import wraps
from threading import get_ident
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_READ_ONLY = ("state_dict", "render")


def one_at_a_time(method: Method) -> Method:
    """Refuse a call of `method` during another guarded one, before it does anything.

    A call that moves the envs waits for another thread's read-only call instead, so that a thread
    that saves checkpoints cannot make the training loop fail. The object's list `_calls` holds
    names and threads, of which the first is running: a lock could not be copied or pickled.
    """
    name = method.__name__.removeprefix("_")

    @wraps(method)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        calls, call = self._calls, (name, get_ident())
        try:
            calls.append(call)
            while (running := calls[0]) is not call:
                if name in _READ_ONLY or running[0] not in _READ_ONLY or running[1] == call[1]:
                    raise RuntimeError(
                        f"{name}() was called during {running[0]}(), by another thread, a signal "
                        "handler or a callback, and has done nothing. A batch takes one call at a "
                        "time: make this one between steps."
                    )
                time.sleep(0.001)
            return method(self, *args, **kwargs)
        finally:
            calls.remove(call)

    return cast(Method, guarded)
