"""Remakes the pictures of docs/change-codes.md.

python -m tools.change_codes
"""

import numpy as np
from matplotlib.figure import Figure

import spikeenv
from spikeenv.encoders import RegularEncoder
from spikeenv.events import to_times
from spikeenv.temporal import EventCamera, StepForward
from tools.encoder_gallery import save

RISE, FALL = "tab:red", "tab:blue"


def spike_times(outputs: np.ndarray, steps: int) -> list[np.ndarray]:
    """Each neuron's times in ms, when the windows of `outputs` `(N, L)` are laid end to end."""
    spikes = RegularEncoder(steps).encode(outputs, range(len(outputs)))
    indices, times = to_times(spikes.flatten(0, 1), "T")
    return [times[indices == neuron] for neuron in range(outputs.shape[1])]


def draw_camera(most: int = 24) -> None:
    with spikeenv.GymEnvironment("ALE/Breakout-v5", preprocess="gray84") as env:
        actions = [1, 1, *[3] * 6, *[2] * 6]
        infos = [env.reset(seed=0)[1], *(env.step(action)[-1] for action in actions)]
    frames = np.stack([info["gym_obs"] for info in infos])
    camera = EventCamera(max_events=most)
    outputs, mask = camera(frames), EventCamera()(frames)[-1]
    counts = np.rint(most * outputs[-1])

    figure = Figure(figsize=(9.5, 2.7), layout="constrained")
    gray = {"cmap": "gray", "vmin": 0, "vmax": 0.7}
    signed = {"cmap": "RdBu_r", "vmin": -counts.max(), "vmax": counts.max()}
    panels = [
        (f"frame {len(actions)}", frames[-1, 0], gray),
        (f"mask: {mask.sum():.0f} events", mask[0] - mask[1], {**signed, "vmin": -1, "vmax": 1}),
        (f"max_events={most}: {counts.sum():.0f} events", counts[0] - counts[1], signed),
        ("decoded from the counts", camera.decode(outputs, frames[0])[-1, 0], gray),
    ]
    for ax, (title, picture, colours) in zip(figure.subplots(1, 4), panels, strict=True):
        image = ax.imshow(picture, **colours)
        ax.set(xticks=[], yticks=[])
        ax.set_title(title, size=10)
        if colours is signed:
            figure.colorbar(image, label="ON minus OFF", shrink=0.7)
    save(figure, "change-camera.png")


def draw_step_forward() -> None:
    time = np.arange(80)
    signal = (0.5 * np.sin(time / 7) + 0.75 * ((time > 28) & (time < 58)))[:, None]
    figure = Figure(figsize=(9.5, 3), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True, sharey="row", height_ratios=[3, 1]).T
    for (curve, raster), most in zip(columns, (1, 8), strict=True):
        stage = StepForward(0.1, max_events=most)
        outputs = stage(signal)
        curve.plot(signal, color="0.6", label="signal")
        curve.step(time, stage.decode(outputs, signal[0]), "k", where="mid", label="decoded")
        curve.set_title(f"StepForward(0.1, max_events={most})", size=10)
        frames = [(times + 0.5) / most - 0.5 for times in spike_times(outputs, most)]
        raster.eventplot(frames, colors=[RISE, FALL], lineoffsets=[1, 0], linewidths=0.7)
        raster.set(xlabel="frame", yticks=[1, 0], yticklabels=["UP", "DOWN"])
    columns[0, 0].legend(frameon=False)
    save(figure, "change-step-forward.png")


if __name__ == "__main__":
    draw_camera()
    draw_step_forward()
