"""The explorer's picture."""

import io

from matplotlib.figure import Figure

from spikeenv import stats
from spikeenv._envs.rollout import Moment
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.plot._frames import draw_frame, shown_range
from spikeenv.plot._spikes import interval_histogram, population_rate, raster


def overview(moment: Moment, codec: SpikeCodec) -> tuple[bytes, str]:
    """A PNG of one observation and its spikes, and a line that sums them up."""
    encoder, frame = codec.encoder, moment.frame
    spikes = codec.encode(frame[None], [moment.key])
    estimate, fired = encoder.decode(spikes)[0].numpy(), spikes != 0
    figure = Figure(figsize=(10, 5), dpi=100)
    # Fixed places hold still as the controls move.
    edges = {"left": 0.07, "right": 0.98, "top": 0.94, "bottom": 0.1, "wspace": 0.62, "hspace": 0.4}
    above, below = figure.subplots(2, 3, gridspec_kw=edges)
    if moment.screen is None:
        above[0].remove()
    else:
        draw_frame(above[0], moment.screen, 0, 255)
        above[0].set_title("screen")
    for ax, title, shown in ((above[1], "encoder input", frame), (above[2], "decoded", estimate)):
        draw_frame(ax, shown, *shown_range(frame, codec.frame_space))
        ax.set_title(title)
    raster(spikes, "BT", dt=encoder.dt, ax=below[0])
    population_rate(fired, "BT", dt=encoder.dt, ax=below[1])
    interval_histogram(fired, "BT", dt=encoder.dt, ax=below[2])
    png = io.BytesIO()
    figure.savefig(png, format="png")
    rate = stats.rate(fired, "BT", dt=encoder.dt).mean()
    error = stats.reconstruction_error(frame[None], estimate[None])[0]
    summary = f"{int(fired.sum()):,} spikes, {rate:.3g} Hz, reconstruction error {error:.3f}"
    return png.getvalue(), f"{encoder}: {summary}"
