"""Lets an error that is raised over a whole batch say which sub-environment caused it."""

from typing import TypeVar

Error = TypeVar("Error", bound=Exception)


def blame(error: Error, place: int | None) -> Error:
    """`error`, marked as caused by the entry at `place` of the batch at hand."""
    vars(error)["_spikeenv_place"] = place
    return error


def blamed(error: Exception) -> int | None:
    """The place that `error` was marked with, if any."""
    return vars(error).get("_spikeenv_place")
