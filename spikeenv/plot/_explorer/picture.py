"""The explorer's picture of a scene, and what lies under the mouse in it."""

import io
import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from spikeenv._core.aliases import Array
from spikeenv.plot._explorer.scene import (
    DECODED,
    INTERVALS,
    RASTER,
    SPIKES,
    Response,
    Scene,
)
from spikeenv.plot._frame_panel import ROW_HEIGHT, FramePanel, draw_key
from spikeenv.plot._neurons import Region
from spikeenv.plot._raster_panel import AXIS_HEIGHT, RasterPanel
from spikeenv.plot._sheet import FAINT_INK, Area, Point, Sheet, first_pixel, stretched
from spikeenv.plot._spikes import interval_histogram, population_rate

#  timeline
#  encoder input | A's frame  | B's frame, or with one encoder what A decodes
#  screen, names | A's raster | B's raster, or more of A's
_WIDTH, _MARGIN, _NAMES = 1020, 12, 150
_TIMELINE = Area(410, 8, 596, 22)
_INPUT = Area(_MARGIN, 110, 380, 240)
_COLUMNS = Area(410, 110, 290, 240), Area(716, 110, 290, 240)
_CONTEXT = Area(_MARGIN, 396, 270, 210)
_MOST_NAMED = 64  # picked neurons; up to here the raster grows to give each its own label
_MOTION, _EPISODE, _NOW = (150, 160, 175), (200, 30, 30), (0, 100, 220)


class Picture:
    """The drawing of a `scene`, as the bytes `png`."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self._frames, self._rasters = scene, list[FramePanel](), list[RasterPanel]()
        count = len(scene.picked)
        rows = count if scene.region and count <= _MOST_NAMED and scene.chart == RASTER else 0
        height = max(_CONTEXT.height, rows * ROW_HEIGHT)
        self._sheet = Sheet(_WIDTH, _CONTEXT.top + height + AXIS_HEIGHT + 4)
        self._draw_timeline()
        self._draw_input()
        self._draw_context()
        whole = _COLUMNS[0]._replace(width=_COLUMNS[1].right - _COLUMNS[0].left)
        is_pair = len(scene.responses) == 2
        columns = _COLUMNS if is_pair else [whole]
        for column, title, response in zip(columns, scene.titles(), scene.responses, strict=True):
            self._draw_heading(column, title, response)
            self._draw_chart(column._replace(top=_CONTEXT.top, height=height), response)
        views = [scene.frame_view] * 2 if is_pair else [SPIKES, DECODED]
        for column, view, response in zip(_COLUMNS, views, scene.responses * 2, strict=False):
            self._draw_response(column, view, response)
        for raster in self._rasters[:1]:
            room = _NAMES if scene.clip.neurons.is_image else _NAMES + 60
            raster.label_rows(self._sheet, room - 24 if self._has_context else room + 100)
        for panel in self._frames if scene.region else ():
            panel.mark(self._sheet, scene.region or ())
        png = io.BytesIO()
        self._sheet.image.save(png, "PNG", compress_level=1)
        self.png = png.getvalue()

    def in_pixels(self, x: float, y: float) -> Point:
        """A point that is given in shares of the width and the height."""
        return x * self._sheet.image.width, y * self._sheet.image.height

    def step_at(self, point: Point) -> int | None:
        """The step at a point of the timeline; None elsewhere."""
        if not _TIMELINE.holds(point, slack=4):
            return None
        return _TIMELINE.columns_between(point, point, len(self.scene.clip.frames))[0]

    def region_at(self, start: Point, end: Point) -> Region | None:
        """What a drag picks; None unless it begins on a frame or a raster."""
        panels: list[FramePanel | RasterPanel] = [*self._frames, *self._rasters]
        return next(filter(None, (panel.region_at(start, end) for panel in panels)), None)

    def _title(self, area: Area, text: str) -> None:
        self._sheet.write((area.left + area.width / 2, area.top - 11), text, area.width)

    def _draw_timeline(self) -> None:
        sheet, clip, area = self._sheet, self.scene.clip, _TIMELINE
        count = len(clip.frames)
        # The root keeps a ball's motion visible beside that of a flash.
        heights = np.sqrt(stretched(clip.motion, area.width, 0) / max(clip.motion.max(), 1e-30))
        is_bar = np.arange(area.height)[::-1, None] < np.ceil(heights * area.height)
        pixels = np.where(is_bar[..., None], _MOTION, 245)
        starts = np.flatnonzero(clip.first) * area.width // count
        pixels[:, np.r_[starts, starts + 1].clip(0, area.width - 1)] = _EPISODE
        sheet.paste(area, pixels)
        left, right = (first_pixel(self.scene.step + end, count, area.width) for end in (0, 1))
        sheet.outline(Area(area.left + left, area.top, right - left, area.height), _NOW, 2)
        sheet.write((_MARGIN, area.top + 11), self.scene.place(), 230, "lm", 14)
        at = area.left - 8, area.top + 4
        sheet.write(at, "motion by step", 150, "rm", 11, FAINT_INK)
        sheet.write((at[0], at[1] + 14), "episodes begin", 150, "rm", 11, _EPISODE)

    def _draw_input(self) -> None:
        clip, area = self.scene.clip, _INPUT
        if not clip.neurons.is_image:
            area = area._replace(left=area.left + _NAMES, width=area.width - _NAMES)
        self._frames.append(panel := FramePanel(clip.neurons, area))
        panel.draw(self._sheet, self.scene.responses[0].frame, *clip.value_range)
        if not clip.neurons.is_image:
            panel.label_rows(self._sheet, _NAMES + _MARGIN - 2)
        self._title(area, "encoder input")
        scale = "black is {:.3g}, white is {:.3g}"
        if not clip.neurons.is_image:
            scale = "bars run from {:.3g} to {:.3g}"
        at = area.left + area.width / 2, area.bottom + 14
        self._sheet.write(at, scale.format(*clip.value_range), area.width, "mm", 11, FAINT_INK)

    def _draw_context(self) -> None:
        """The screen, and an image as it was before the temporal stage."""
        clip, step = self.scene.clip, self.scene.step
        screen, before = clip.screens[step], clip.before
        before = before if before and before.neurons.is_image else None
        shown = (screen is not None) + (before is not None)
        self._has_context = bool(shown)
        width = _CONTEXT.width if clip.neurons.is_image else _CONTEXT.width - 60
        area = _CONTEXT._replace(width=width // 2 - 3 if shown == 2 else width)
        if screen is not None:
            scale = min(area.width / screen.shape[2], area.height / screen.shape[1])
            size = [max(math.floor(side * scale), 1) for side in screen.shape[:0:-1]]
            method = cv2.INTER_AREA if scale < 1 else cv2.INTER_NEAREST_EXACT
            pixels = cv2.resize(screen.transpose(1, 2, 0), size, interpolation=method)
            place = Area(area.left + (area.width - size[0]) // 2, area.top, *size)
            self._sheet.paste(place, pixels)
            self._sheet.outline(place)
            self._title(area, "screen")
            area = area._replace(left=area.right + 6)
        if before is not None:
            panel = FramePanel(before.neurons, area)
            panel.draw(self._sheet, before.frames[step], *before.value_range)
            self._title(area, "preprocessed")
            if before.neurons.sides == clip.neurons.sides:
                self._frames.append(panel)

    def _draw_heading(self, column: Area, title: str, response: Response) -> None:
        middle = column.left + column.width / 2
        self._sheet.write((middle, 48), title, column.width, size=14)
        for y, line in zip((65, 80), self.scene.figures(response), strict=True):
            self._sheet.write((middle, y), line, column.width)

    def _draw_response(self, column: Area, view: str, response: Response) -> None:
        clip, sheet = self.scene.clip, self._sheet
        self._frames.append(panel := FramePanel(clip.neurons, column))
        if view == DECODED:
            panel.draw(sheet, response.decoded, *clip.value_range)
            self._title(column, "decoded from the whole window")
            return
        tick = response.tick_at(self.scene.time)
        panel.draw_spikes(sheet, response.train, tick, response.frame, *clip.value_range)
        self._title(column, self.scene.moment(response))
        draw_key(sheet, (column.left + column.width / 2, column.bottom + 14))

    def _draw_chart(self, area: Area, response: Response) -> None:
        scene = self.scene
        if scene.chart == RASTER:
            self._rasters.append(raster := RasterPanel(scene.clip.neurons, scene.picked, area))
            tick = response.tick_at(scene.time)
            raster.draw(self._sheet, response.train, response.encoder.dt, tick)
        else:
            area = area._replace(top=area.top - 12, height=area.height + AXIS_HEIGHT + 12)
            self._sheet.paste(area, _chart(scene.chart, response, scene.region, area))


@lru_cache(maxsize=2)  # they stand still while the time plays
def _chart(kind: str, response: Response, region: Region | None, area: Area) -> Array:
    figure = Figure(figsize=(area.width / 100, area.height / 100), dpi=100)
    # Fixed places hold still as the controls move, and take no time to work out.
    ax = figure.add_axes((62 / area.width, 0.17, 1 - 74 / area.width, 0.76))
    fired = response.train[:, response.trial.clip.neurons.inside(region)] != 0
    draw = interval_histogram if kind == INTERVALS else population_rate
    draw(fired, "T", dt=response.encoder.dt, ax=ax)
    ax.tick_params(labelsize=8)
    ax.ticklabel_format(axis="y", scilimits=(-2, 4))
    for label in (ax.xaxis.label, ax.yaxis.label, ax.yaxis.offsetText):
        label.set_fontsize(8)
    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
