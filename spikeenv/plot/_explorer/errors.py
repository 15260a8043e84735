"""An exception in words, since the traceback of a widget's callback goes to a hidden log."""

import sys
import traceback
from types import FrameType


def error_text(error: BaseException) -> str:
    """Its kind, message and notes, and the last place in the user's own code that it passed."""
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Change a control to go on."
    places = [
        f"\nRaised in {frame.f_code.co_qualname}, line {line}."
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame)
    ]
    words = "".join(traceback.format_exception_only(error)).strip()
    return words.removeprefix(f"{type(error).__module__}.") + "".join(places[-1:])


def _is_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_installed = "-packages" in frame.f_code.co_filename
    return not (is_installed or package == "spikeenv" or package in sys.stdlib_module_names)
