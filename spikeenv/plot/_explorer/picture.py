"""The explorer's picture of a scene, and what lies under the mouse in it."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from spikeenv._core.aliases import Array
from spikeenv.plot._explorer.scene import CHARTS, DECODED, RASTER, SPIKES, Response, Scene
from spikeenv.plot._frame_panel import FramePanel, draw_input, draw_screen
from spikeenv.plot._neurons import Region
from spikeenv.plot._raster_panel import AXIS_HEIGHT, RasterPanel
from spikeenv.plot._sheet import FAINT_INK, ROW_HEIGHT, Area, Point, Sheet, first_pixel, stretched

# With its controls, it fits JupyterLab in a window of 1280x720.
#  step, env     | timeline
#  encoder input | A's frame  | B's frame, or with one encoder what A decodes
#  screen, names | A's raster | B's raster, or more of A's
_WIDTH, _MARGIN, _NAMES = 880, 8, 120
_TIMELINE = Area(336, 4, 532, 20)
_INPUT = Area(_MARGIN, 90, 316, 160)
_COLUMNS = Area(336, 90, 260, 160), Area(608, 90, 260, 160)
_CONTEXT, _CHARTS = Area(_MARGIN, 286, 204, 130), Area(336, 286, 532, 130)
_WITH_AXES = Area(272, 272, 608, 182)  # the room of the Matplotlib charts
_MOST_NAMED = 64  # picked neurons; up to here the raster grows to give each its own label
_MOTION, _EPISODE, _NOW = (150, 160, 175), (200, 30, 30), (0, 100, 220)


class Picture:
    """The drawing of a `scene`, as the bytes `png`."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._rasters, count = scene, list[RasterPanel](), len(scene.picked)
        rows = count if scene.region and count <= _MOST_NAMED and scene.chart == RASTER else 0
        charts = _CHARTS._replace(height=max(_CHARTS.height, rows * ROW_HEIGHT))
        self._sheet = sheet = Sheet(_WIDTH, charts.bottom + AXIS_HEIGHT)
        self._draw_timeline()
        frames = scene.clip.frames
        self._frames = [draw_input(sheet, _INPUT, frames.title, frames, scene.responses[0].frame)]
        has_context, is_pair = self._draw_context(), len(scene.responses) == 2
        columns = _COLUMNS if is_pair else [_CHARTS]
        for column, (title, response) in zip(columns, scene.titles().items(), strict=True):
            for y, line in zip((36, 51, 65), (title, *scene.figures(response)), strict=True):
                sheet.write((column.left + column.width / 2, y), line, column.width)
            if scene.chart == RASTER:
                self._draw_raster(column._replace(top=charts.top, height=charts.height), response)
        views = [scene.frame_view] * 2 if is_pair else [SPIKES, DECODED]
        for column, view, response in zip(_COLUMNS, views, scene.responses * 2, strict=False):
            self._draw_response(column, view, response)
        if self._rasters:
            self._rasters[0].label_rows(sheet, _NAMES if has_context else charts.left - _MARGIN)
        else:
            sheet.paste(_WITH_AXES, _charts(scene.chart, scene.responses, scene.region))
        if scene.region:
            for panel in self._frames:
                panel.mark(sheet, scene.region)
        png = io.BytesIO()
        sheet.image.save(png, "PNG", compress_level=1)
        self.png = png.getvalue()

    def step_at(self, point: Point) -> int | None:
        """The step at a point of the timeline; None elsewhere."""
        if not _TIMELINE.holds(point, slack=4):
            return None
        return _TIMELINE.cells_between(point, point, "columns", len(self._scene.clip.keys))[0]

    def region_at(self, start: Point, end: Point) -> Region | None:
        """What a drag picks; None unless it begins on a frame or a raster."""
        panels: list[FramePanel | RasterPanel] = [*self._frames, *self._rasters]
        return next(filter(None, (panel.region_at(start, end) for panel in panels)), None)

    def _draw_timeline(self) -> None:
        sheet, scene, area = self._sheet, self._scene, _TIMELINE
        motion, count = scene.clip.motion, len(scene.clip.keys)
        # The root keeps a ball's motion visible beside that of a flash.
        heights = np.sqrt(stretched(motion, area.width, 0) / max(motion.max(), 1e-30))
        is_bar = np.arange(area.height)[::-1, None] < np.ceil(heights * area.height)
        pixels = np.where(is_bar[..., None], _MOTION, 245)
        starts = np.flatnonzero(scene.clip.first) * area.width // count
        pixels[:, np.r_[starts, starts + 1].clip(0, area.width - 1)] = _EPISODE
        sheet.paste(area, pixels)
        left, right = (first_pixel(scene.step + end, count, area.width) for end in (0, 1))
        sheet.outline(Area(area.left + left, area.top, right - left, area.height), _NOW, 2)
        sheet.write((area.left - 8, 8), "motion by step", 100, "rm", 11, FAINT_INK)
        sheet.write((area.left - 8, 21), "episodes begin", 100, "rm", 11, _EPISODE)
        step, stages = scene.place()
        sheet.write((_MARGIN, 14), step, 220, "lm", 14)
        sheet.write((_MARGIN, 44), stages, _INPUT.width, "lm")

    def _draw_context(self) -> bool:
        """The screen, and an image as it was before the temporal stage. Whether there is either."""
        clip, step = self._scene.clip, self._scene.step
        screen, before = clip.screens[step], clip.preprocessed
        has_before = clip.temporal is not None and before.neurons.is_image
        area = _CONTEXT
        if screen is not None:
            area = area._replace(width=area.width // 2 - 2) if has_before else area
            draw_screen(self._sheet, area, screen)
            area = area._replace(left=area.right + 4)
        if has_before:
            panel = draw_input(self._sheet, area, "preprocessed", before, before.values[step])
            if before.neurons.sides == clip.frames.neurons.sides:
                self._frames.append(panel)
        return has_before or screen is not None

    def _draw_response(self, column: Area, view: str, response: Response) -> None:
        frames, sheet = self._scene.clip.frames, self._sheet
        self._frames.append(panel := FramePanel(frames.neurons, column, frames.value_range))
        if view == DECODED:
            panel.draw(sheet, response.decoded, "decoded from the whole window")
        else:
            tick = response.tick_at(self._scene.time)
            panel.draw_spikes(sheet, response.frame, response.train, response.encoder.dt, tick)

    def _draw_raster(self, area: Area, response: Response) -> None:
        scene = self._scene
        self._rasters.append(raster := RasterPanel(scene.clip.frames.neurons, scene.picked, area))
        raster.draw(self._sheet, response.train, response.encoder.dt, response.tick_at(scene.time))


@lru_cache(maxsize=1)  # they stand still while the time plays
def _charts(kind: str, responses: tuple[Response, ...], region: Region | None) -> Array:
    """Each response's chart, all on the same scales."""
    figure = Figure(figsize=(_WITH_AXES.width / 100, _WITH_AXES.height / 100), dpi=100)
    # Fixed places hold still as the controls move, and take no time to work out.
    places = {"left": 0.107, "right": 0.98, "bottom": 0.22, "top": 0.91, "wspace": 0.05}
    axes = figure.subplots(
        1, len(responses), sharex=True, sharey=True, squeeze=False, gridspec_kw=places
    )
    for ax, response in zip(axes[0], responses, strict=True):
        fired = response.train[:, response.trial.clip.frames.neurons.inside(region)] != 0
        CHARTS[kind](fired, "T", dt=response.encoder.dt, ax=ax)
        ax.tick_params(labelsize=8)
        ax.ticklabel_format(axis="y", scilimits=(-2, 4))
        for label in (ax.xaxis.label, ax.yaxis.label, ax.yaxis.offsetText):
            label.set_fontsize(8)
        ax.label_outer()
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
