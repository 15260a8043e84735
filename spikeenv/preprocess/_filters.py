"""Resizing and blurring of planes `(N, H, W)`, uint8 or float32, rounded as OpenCV rounds them.

Presets' frames are fixed bit for bit, so the order and precision of every operation here matter.
Each filter runs along the rows, and then down the columns.
"""

import functools
from typing import Any

import numpy as np
from numba.extending import intrinsic

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel

f32, i32 = np.float32, np.int32


def resized(planes: Array, height: int, width: int, method: str) -> Array:
    """Contiguous `planes` at another size, by "area", "bilinear" or "bicubic"."""
    out = np.empty((len(planes), height, width), planes.dtype)
    fill, tables = _plan(*planes.shape[1:], height, width, method, planes.itemsize == 1)
    fill(planes, out, *tables)
    return out


@functools.lru_cache(64)
def _plan(rows: int, columns: int, height: int, width: int, method: str, is_8_bit: bool) -> Any:
    """The kernel for these sizes, and its tables."""
    axes = (rows, height), (columns, width)
    if method == "bicubic":
        return _weighted_sums, [_cubic_taps(*axis) for axis in axes]
    if all(old == 2 * new for old, new in axes):
        return _means_of_four, ()
    if method == "area" and all(old >= new for old, new in axes):
        if all(old % new == 0 and abs(1 / (new / old) - old / new) < 2e-16 for old, new in axes):
            return _means_of_cells, ()
        return _weighted_sums, [_area_taps(*axis) for axis in axes]
    down, along = (_linear_taps(*axis, method, is_8_bit) for axis in axes)
    if is_8_bit or method == "area":
        along[1][:, along[0][0] == along[0][1]] = [[1], [0]]  # past an edge, only along the rows
    if is_8_bit:
        return _fixed_point, [(at, np.rint(w * 2048).astype(i32)) for at, w in (down, along)]
    return _weighted_sums if method == "area" else _interpolated, (down, along)


# Taps are two arrays (K, new): the K old pixels of each new one, and their weights.
def _taps(places: Array, weights: Any, old: int) -> tuple[Array, Array]:
    return places.clip(0, old - 1).astype(np.uint32), np.array(weights, f32)


def _linear_taps(old: int, new: int, method: str, is_8_bit: bool) -> tuple[Array, Array]:
    if method == "area":  # it enlarges by blending only where a new pixel straddles two old ones
        left = np.floor(np.arange(new) * (1 / (new / old)))
        share = (np.arange(1, new + 1) - (left + 1) * (new / old)).astype(f32).clip(0) % 1
    else:
        centres = (np.arange(new) + 0.5) * (1 / (new / old) if is_8_bit else old / new) - 0.5
        left, share = np.divmod(centres.astype(f32) if is_8_bit else centres, 1)
    return _taps(np.stack([left, left + 1]), [1 - share, share], old)


def _cubic_taps(old: int, new: int) -> tuple[Array, Array]:
    centres = (np.arange(new) + 0.5) * (old / new) - 0.5
    places = np.floor(centres) + np.arange(-1, 3)[:, None]
    x = np.abs(places - centres)
    keys = np.where(x < 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (x - 1) * (x - 2) ** 2)
    return _taps(places, keys, old)


def _area_taps(old: int, new: int) -> tuple[Array, Array]:
    side = 1 / (new / old)
    starts = np.arange(new) * side
    places = np.floor(starts) + np.arange(int(side) + 2)[:, None]
    covered = np.minimum(places + 1, np.minimum(starts + side, old)) - np.maximum(places, starts)
    weights = np.where(covered > 1e-3, covered / np.minimum(side, old - starts), 0)
    used = weights.any(1)
    return _taps(places[used], weights[used], old)


def _fused_multiply_add(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return a(a, a, a), lambda context, builder, signature, values: builder.fma(*values)


_fma = intrinsic(_fused_multiply_add)


@kernel
def _rounded(value: Any, out: Array) -> Any:
    return min(max(np.rint(value), f32(0)), f32(255)) if out.itemsize == 1 else value


@kernel
def _weighted_sums(planes: Array, out: Array, down: Any, along: Any) -> None:
    # Transposed, the pass along the rows is SIMD too.
    column, row = np.empty(planes.shape[1], f32), np.empty(out.shape[2], f32)
    turned, narrow = np.empty(planes.shape[:0:-1], f32), np.empty((len(column), len(row)), f32)
    for n in range(len(planes)):
        for x in range(len(turned)):
            for y in range(len(column)):
                turned[x, y] = planes[n, y, x]
        for x in range(len(row)):
            _sum_lines(turned, along, x, column)
            for y in range(len(column)):
                narrow[y, x] = column[y]
        for y in range(out.shape[1]):
            _sum_lines(narrow, down, y, row)
            for x in range(len(row)):
                out[n, y, x] = _rounded(row[x], out)


@kernel
def _sum_lines(lines: Array, taps: Any, new: int, total: Array) -> None:
    total[:] = 0
    for k in range(len(taps[0])):
        place, weight = taps[0][k, new], taps[1][k, new]
        for i in range(len(total) if weight else 0):  # 0 times infinity would be NaN
            total[i] += lines[place, i] * weight


@kernel
def _fixed_point(planes: Array, out: Array, down: Any, along: Any) -> None:
    (rows, b), (columns, a), narrow = down, along, np.empty((2, out.shape[2]), i32)
    for n in range(len(planes)):
        for y in range(out.shape[1]):
            for k in range(2):
                line = planes[n, rows[k, y]]
                for x in range(out.shape[2]):
                    narrow[k, x] = line[columns[0, x]] * a[0, x] + line[columns[1, x]] * a[1, x]
            above, below = b[0, y], b[1, y]
            for x in range(out.shape[2]):
                upper, lower = i32(above * (narrow[0, x] >> 4)), i32(below * (narrow[1, x] >> 4))
                out[n, y, x] = ((upper >> 16) + (lower >> 16) + 2) >> 2


@kernel
def _interpolated(planes: Array, out: Array, down: Any, along: Any) -> None:
    (rows, b), (columns, a) = down, along
    for n, y in np.ndindex(out.shape[:2]):
        top, bottom = planes[n, rows[0, y]], planes[n, rows[1, y]]
        for x in range(out.shape[2]):
            left, right = columns[0, x], columns[1, x]
            upper = _fma(top[right] - top[left], a[1, x], top[left])
            lower = _fma(bottom[right] - bottom[left], a[1, x], bottom[left])
            out[n, y, x] = _fma(lower - upper, b[1, y], upper)


@kernel
def _means_of_four(planes: Array, out: Array) -> None:
    width = out.shape[2]
    for n, y in np.ndindex(out.shape[:2]):
        top, bottom = planes[n, 2 * y], planes[n, 2 * y + 1]
        for x in range(width):
            pair, c, d = top[2 * x] + top[2 * x + 1], bottom[2 * x], bottom[2 * x + 1]
            if out.itemsize == 1:
                out[n, y, x] = (i32(pair + c + d) + 2) >> 2
            else:  # OpenCV adds in another order past its last whole SIMD register
                out[n, y, x] = (pair + (c + d) if x < width // 4 * 4 else pair + c + d) * f32(0.25)


@kernel
def _means_of_cells(planes: Array, out: Array) -> None:
    high, wide = planes.shape[1] // out.shape[1], planes.shape[2] // out.shape[2]
    area = high * wide
    for n, y, x in np.ndindex(out.shape):
        total, group, seen = f32(0), f32(0), 0
        for row in range(y * high, (y + 1) * high):
            for column in range(x * wide, (x + 1) * wide):
                group, seen = group + f32(planes[n, row, column]), seen + 1
                if seen % 4 == 0 or seen > area // 4 * 4:  # by fours, then the rest one by one
                    total, group = total + group, f32(0)
        out[n, y, x] = _rounded(total * (f32(1) / f32(area)), out)


@kernel
def blurred(planes: Array, sigma: float) -> Array:
    """Float32 `planes` under a Gaussian that reaches 4 `sigma`, with the edge pixels repeated."""
    reach, (_, height, width) = int(4 * sigma + 0.5), planes.shape
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    weights, line = (bell / bell.sum()).astype(f32), np.empty(width + 2 * reach, f32)
    along, out = np.zeros_like(planes), np.zeros_like(planes)
    for n, y in np.ndindex(planes.shape[:2]):
        for x in range(len(line)):
            line[x] = planes[n, y, min(max(x - reach, 0), width - 1)]
        for k, weight in enumerate(weights):
            _add_product(along[n, y], line[k:], weight, width // 4 * 4)
    for n, y in np.ndindex(planes.shape[:2]):
        for k in range(reach + 1):
            above, below = along[n, max(y - k, 0)], along[n, min(y + k, height - 1)]
            for x in range(width):
                line[x] = above[x] + below[x] if k else above[x]
            _add_product(out[n, y], line, weights[reach + k], width // 8 * 8)
    return out


@kernel
def _add_product(total: Array, values: Array, weight: Any, fused: int) -> None:
    """OpenCV fuses the first `fused` of them, which fill whole SIMD registers."""
    for x in range(fused):
        total[x] = _fma(values[x], weight, total[x])
    for x in range(fused, len(total)):
        total[x] += values[x] * weight
