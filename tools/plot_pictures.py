"""Remakes the pictures of docs/plots.md. It needs what `make test-browser` needs.

python -m tools.plot_pictures
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import spikeenv
from spikeenv import plot
from spikeenv.encoders import PoissonEncoder
from spikeenv.preprocess import CenterSurround
from tests.analysis.explorer_user import INPUT
from tests.browser import lab
from tools.doc_parts import DOCS, save

CELL = """from spikeenv import plot
from spikeenv.encoders import LIFEncoder, PoissonEncoder

plot.explorer("ALE/Breakout-v5", [PoissonEncoder(time=50), LIFEncoder(time=50)])"""


def stages() -> None:
    preprocess = ["crop42", CenterSurround()]
    with spikeenv.GymEnvironment(
        "ALE/Seaquest-v5", PoissonEncoder(50), preprocess=preprocess
    ) as env:
        env.reset(seed=0)
        save(plot.stages(env)[0].figure, "stages.png")


def explorer(folder: Path) -> None:
    with lab.server(folder) as address, lab.browser_page() as page:
        page.set_viewport_size({"width": 1340, "height": 1400})  # for the code too
        notebook = lab.Notebook(page, address, folder / "explorer.ipynb", CELL)
        notebook.shows(r"R² \d.*R² \d")
        left, top = INPUT[0], INPUT[1] + 66  # below the bricks
        is_ball = notebook.pixels()[top : top + 80, left : left + 160].min(-1) == 255
        places = np.argwhere(is_ball)[:, ::-1] + (left, top)
        notebook.drag(places.min(0) - 0.5, places.max(0) + 1.5)
        notebook.slide("time step", 12)
        notebook.shows("picked.*at 12 ms")
        page.mouse.click(0, 0)  # no control keeps the focus
        picture = Image.fromarray(notebook.screenshot(notebook.explorer))
    ImageOps.expand(picture, 10, "white").save(DOCS / "images/explorer.png", optimize=True)


def main() -> None:
    stages()
    with tempfile.TemporaryDirectory() as folder:
        explorer(Path(folder))


if __name__ == "__main__":
    main()
