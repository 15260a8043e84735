"""Remakes the pictures of the encoders, and the figures on Pong, in docs/choosing-an-encoder.md.

python -m tools.encoder_gallery
"""

import numpy as np
from matplotlib.figure import Figure

import spikeenv
from spikeenv import plot
from spikeenv._compare.encoders.table import heading
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import LatencyEncoder, PoissonEncoder
from spikeenv.temporal import FrameDifference
from tools.doc_parts import markdown, replace_tables, save

TIME, BUDGETS = 32, [7_000, 14_000, 28_000, 56_000, 90_000]
PIPELINES = {"gray84": "gray84", "binary": "binary", "changes": {"temporal": FrameDifference()}}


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


def figures(table: spikeenv.Comparison, *columns: str) -> str:
    rows = ([table._row_name(r), *("".join(table._written(r, c)) for c in columns)] for r in table)
    return markdown([["", *map(heading, columns)], *rows])


def main() -> None:
    draw_encoders()
    gray = {"preprocess": "gray84", "progress": True}
    budgets = spikeenv.compare("ALE/Pong-v5", budget=BUDGETS, steps=300, labels=False, **gray)
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    budgets.plot(ax=figure.add_subplot())
    save(figure, "fidelity-against-cost.png")

    columns = "spikes", "r2_input", "r2_input_dropped", "r2_input_jittered", "r2_counts", "r2"
    pair = [PoissonEncoder(TIME), LatencyEncoder(TIME)]
    inputs = spikeenv.compare("ALE/Pong-v5", pair, pipelines=PIPELINES, progress=True)
    tables = [
        figures(spikeenv.compare("ALE/Pong-v5", **gray), *columns),
        figures(inputs, "spikes", "sparsity", "r2"),
    ]
    replace_tables("choosing-an-encoder.md", "measured", tables)


if __name__ == "__main__":
    main()
