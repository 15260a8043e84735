"""The markers and the legend of a table's chart."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from spikeenv._compare.table_text import printable

_MARKERS = "osD^vP*X"


def marker(place: int) -> str:
    """The shape for the row at `place`."""
    return _MARKERS[place % len(_MARKERS)]


def add_legend(axes: Axes, keys: Sequence[tuple[str, Artist]]) -> None:
    """Put each name, as plain text, and its mark to the right of `axes`."""
    names, marks = zip(*keys, strict=True)
    # The names go in afterwards, since a legend would hide one that starts with an underscore.
    legend = axes.legend(
        marks, ["-"] * len(keys), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=printable(name), parse_math=False)
