"""Where the explorer's results appear: the picture, lines of text, and the saved notebook."""

import base64
import html
import sys
import traceback
from importlib.resources import files

import anywidget
import ipywidgets
import traitlets

# A widget that has lost its kernel is marked as disconnected, and a notebook that is opened again
# has an error in its place. Either way that output gives way to the still, which follows it.
_LIVE = ".spikeenv-explorer:not(.jupyter-widgets-disconnected)"
_ONE_OR_THE_OTHER = (
    f".jp-OutputArea-child:has(+ * .spikeenv-still):not(:has({_LIVE})),"
    f" :has({_LIVE}) + * .spikeenv-still {{display: none}}"
)


class PickableImage(anywidget.AnyWidget):  # type: ignore[misc]
    """A `png` whose alternative text is `words`. Its message is a drag's two ends."""

    _esm = files(__package__).joinpath("pickable.js").read_text()
    _css = files(__package__).joinpath("explorer.css").read_text()
    png = traitlets.Bytes().tag(sync=True)
    words = traitlets.Unicode().tag(sync=True)


class Words(ipywidgets.HTML):  # type: ignore[misc]
    """A place for what `paragraph` gives."""

    def show(self, *markup: str) -> None:
        # These classes keep a $ in the text from being read as mathematics.
        classes = "spikeenv-words tex2jax_ignore mathjax_ignore"
        self.value = f'<div class="{classes}">{"".join(markup)}</div>' if markup else ""


def paragraph(text: str, *styles: str) -> str:
    """`text` as HTML, in the styles "code", "error", "working" and "stale" (a dimmed picture)."""
    return f'<p class="{" ".join(f"spikeenv-{style}" for style in styles)}">{html.escape(text)}</p>'


def still(png: bytes, words: str) -> str:
    """The HTML that a notebook shows in place of an explorer whose kernel has gone."""
    note = "The explorer's kernel has gone. Run the cell to use it."
    if png:
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        note += f' This is how it opened:<br><img src="{source}" alt="{html.escape(words)}">'
    return f'<div class="spikeenv-still"><style>{_ONE_OR_THE_OTHER}</style>{note}</div>'


def error_text(error: BaseException) -> str:
    """Its kind, message and notes, and the last place in the user's own code that it passed.

    The traceback of a widget's callback would go to a hidden log.
    """
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Change a control to go on."
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_library = package == "spikeenv" or package in sys.stdlib_module_names
        if not is_library and "-packages" not in frame.f_code.co_filename:
            place = f"\nRaised in {frame.f_code.co_qualname}, line {line}."
    words = "".join(traceback.format_exception_only(error)).strip()
    return words.removeprefix(f"{type(error).__module__}.") + place
