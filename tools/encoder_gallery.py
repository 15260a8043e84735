"""Remakes the pictures and tables of docs/choosing-an-encoder.md.

python -m tools.encoder_gallery
"""

import io
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import spikeenv
from spikeenv import plot
from spikeenv._analysis.compare.blocks import heading, row_name, written_figure
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import LatencyEncoder, PoissonEncoder
from spikeenv.temporal import FrameDifference

DOCS = Path(__file__).parents[1] / "docs"
TIME = 32
PIPELINES = {"gray84": "gray84", "binary": "binary", "changes": {"temporal": FrameDifference()}}


def save(figure: Figure, name: str) -> None:
    png = io.BytesIO()
    figure.savefig(png, dpi=90)
    Image.open(png).convert("RGB").quantize(200).save(DOCS / "images" / name, optimize=True)


def draw_encoders() -> None:
    with spikeenv.GymEnvironment("ALE/MsPacman-v5", preprocess="gray84") as env:
        frame = env.reset(seed=0)[1]["gym_obs"]
    for name, kind in ENCODERS_BY_NAME.items():
        encoder, figure = kind(TIME), Figure(figsize=(7, 2.3), layout="constrained")
        ramp, decoded = figure.subplots(1, 2, width_ratios=[2.2, 1])
        plot.raster(encoder(np.linspace(0, 1, 21), seed=0), "T", ax=ramp)
        ramp.set_yticks([0, 10, 20], ["0", "0.5", "1"])
        ramp.set(ylabel="input", title=f"{name}Encoder(time={TIME})")
        spikes = encoder(frame, seed=0)
        decoded.imshow(encoder.decode(spikes[None])[0, 0], cmap="gray", vmin=0, vmax=1)
        unit = "values" if encoder.analog else "spikes"
        decoded.set(title=f"{spikes.count_nonzero():,} {unit}", xticks=[], yticks=[])
        save(figure, f"encoder-{name.lower()}.png")


def markdown(table: spikeenv.Comparison, *columns: str) -> str:
    lines = [["", *map(heading, columns)], ["---", *["---:"] * len(columns)]]
    for row in table:
        figures = ("".join(written_figure(row, c)) for c in columns)
        lines.append([row_name(row), *figures])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    draw_encoders()
    gray = spikeenv.compare("ALE/Pong-v5", preprocess="gray84", progress=True)
    pair = [PoissonEncoder(TIME), LatencyEncoder(TIME)]
    inputs = spikeenv.compare("ALE/Pong-v5", pair, pipelines=PIPELINES, progress=True)
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    gray.plot(ax=figure.add_subplot())
    save(figure, "fidelity-against-cost.png")

    tables = iter(
        [
            markdown(gray, "spikes", "fano", "first_spike", "r2_counts", "r2"),
            markdown(gray, "rmse", "rmse_dropped", "rmse_jittered", "ssim"),
            markdown(inputs, "spikes", "sparsity", "r2"),
        ]
    )
    page = DOCS / "choosing-an-encoder.md"
    text = page.read_text(encoding="utf-8")
    text = re.sub(r"(<!-- measured -->\n)(\|.*\n)*", lambda found: found[1] + next(tables), text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
