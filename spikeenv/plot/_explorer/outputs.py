"""Where the explorer's results appear: the picture, lines of text, and the saved notebook."""

import base64
import html
import uuid
from importlib.resources import files

import anywidget
import ipywidgets
import traitlets
from IPython.display import DisplayHandle

# Once its kernel has gone, a widget is marked as disconnected. When the notebook is opened again,
# JupyterLab puts an error in its place.
_ALIVE = ":not(.jupyter-widgets-disconnected)"
_HIDE_DEAD_EXPLORER = (
    f".jp-OutputArea-child:has(+ * .spikeenv-still):not(:has(.spikeenv-explorer{_ALIVE}))"
    " {display: none}"
)


class PickableImage(anywidget.AnyWidget):  # type: ignore[misc]
    """A `png` whose alternative text is `words`. Its message is a drag's two ends."""

    _esm = files(__package__).joinpath("pickable.js").read_text()
    _css = files(__package__).joinpath("explorer.css").read_text()
    png = traitlets.Bytes().tag(sync=True)
    words = traitlets.Unicode().tag(sync=True)


class Words(ipywidgets.HTML):  # type: ignore[misc]
    """A place for what `paragraph` and `listing` give."""

    def show(self, *markup: str) -> None:
        # These classes keep a $ in the text from being read as mathematics.
        classes = "spikeenv-words tex2jax_ignore mathjax_ignore"
        self.value = f'<div class="{classes}">{"".join(markup)}</div>' if markup else ""


def paragraph(text: str, *styles: str) -> str:
    """`text` as HTML, in the styles "error", "working" and "stale", which dims the picture."""
    return f'<p class="{" ".join(f"spikeenv-{style}" for style in styles)}">{html.escape(text)}</p>'


def listing(code: str) -> str:
    """`code` as HTML."""
    return f"<pre>{html.escape(code)}</pre>"


class Still:
    """An ordinary output below the explorer, which a saved notebook keeps.

    Attributes:
        cover: A widget that hides it, for as long as that widget lives.
    """

    def __init__(self) -> None:
        self._class, self._handles = f"spikeenv-still-{uuid.uuid4().hex}", list[DisplayHandle]()
        style = f"body:has(.{self._class}-cover{_ALIVE}) .{self._class} {{display: none}}"
        self.cover = ipywidgets.HTML(f"<style>{style}</style>", layout={"display": "none"})
        self.cover.add_class(f"{self._class}-cover")
        self._png, self._words = b"", ""

    def display(self) -> None:
        """Add it to the output of the running cell."""
        self._handles.append(handle := DisplayHandle())
        handle.display(self._output(), raw=True)

    def show(self, png: bytes, words: str) -> None:
        """Keep this picture, or with no bytes these words alone."""
        if (png, words) != (self._png, self._words):
            self._png, self._words = png, words
            for handle in self._handles:
                handle.update(self._output(), raw=True)

    def _output(self) -> dict[str, str]:
        source = f"data:image/png;base64,{base64.b64encode(self._png).decode()}"
        image = f'<img src="{source}" alt="{html.escape(self._words)}">'
        note = paragraph("The explorer as it was left. Run the cell to use it.")
        classes = f"spikeenv-still {self._class} tex2jax_ignore mathjax_ignore"
        body = note + (image if self._png else paragraph(self._words))
        page = f'<div class="{classes}"><style>{_HIDE_DEAD_EXPLORER}</style>{body}</div>'
        return {"text/html": page, "text/plain": self._words}
