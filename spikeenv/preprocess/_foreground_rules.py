"""The rules of `Foreground`.

Each takes `codes`, `(H, W)`, with one small non-negative integer a colour, and returns uint8
`(H, W)`, 1 on objects. Inner loops run over 1-D slices, which is what numba vectorizes.
"""

from typing import Any

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel

RULES = ("row", "frame", "edges", "fixed")


@kernel
def _count(line: Array, code: Any) -> int:
    count = np.int32(0)
    for x in range(len(line)):
        count = np.int32(count + (line[x] == code))
    return int(count)


@kernel
def _commonest(line: Array, guess: Any) -> Any:
    """The most common code in `line`, the lowest of a tie; quick if one has the majority."""
    for likely in guess, line[-1], line[len(line) // 2]:
        if 2 * _count(line, likely) > len(line):
            return likely
    counts = np.zeros(int(line.max()) + 1, np.int32)
    for code in line:
        counts[code] += 1
    return line.dtype.type(counts.argmax())


@kernel
def _mark_unlike(line: Array, code: Any, lit: Array) -> None:
    for x in range(len(line)):
        lit[x] = line[x] != code


@kernel
def _unlike_row(codes: Array) -> Array:
    """Pixels that differ from the most common colour of their row."""
    lit = np.empty(codes.shape, np.uint8)
    common = codes[0, 0]
    for y in range(len(codes)):
        common = _commonest(codes[y], common)
        _mark_unlike(codes[y], common, lit[y])
    return lit


@kernel
def _unlike_frame(codes: Array) -> Array:
    """Pixels that differ from the most common colour of the frame."""
    lit = np.empty(codes.shape, np.uint8)
    line = codes.ravel()
    guess = _commonest(line[::97].copy(), line[0])  # a prime stride meets every column
    _mark_unlike(line, _commonest(line, guess), lit.ravel())
    return lit


@kernel
def _mark_changes(line: Array, other: Array, lit: Array) -> None:
    for x in range(len(line)):
        lit[x] |= line[x] != other[x]


@kernel
def _edges(codes: Array) -> Array:
    """Pixels that differ from their neighbour to the left or above."""
    lit = np.zeros(codes.shape, np.uint8)
    width = codes.shape[1]
    line, out = codes.ravel(), lit.ravel()
    _mark_changes(line[1:], line[:-1], out[1:])
    lit[:, 0] = 0  # was compared with the end of the row above
    _mark_changes(line[width:], line[:-width], out[width:])
    return lit


@kernel
def find_objects(codes: Array, rule: int, background: Array) -> Array:
    """The pixels that the rule at this place in RULES picks, less those of `background` codes."""
    if rule < 2:
        lit = _unlike_row(codes) if rule == 0 else _unlike_frame(codes)
    else:
        lit = _edges(codes) if rule == 2 else np.ones(codes.shape, np.uint8)
    line, out = codes.ravel(), lit.ravel()
    for code in background:
        for x in range(len(line)):
            out[x] &= line[x] != code
    return lit


@kernel
def _cropped(screen: Array, box: Array) -> Array:
    top, bottom, left, right = box
    rows = screen[0, top:bottom]
    if right - left == rows.shape[1]:
        return rows
    codes = np.empty((bottom - top, right - left), np.uint8)  # numba's own copy is slow
    for y in range(len(codes)):
        line, out = rows[y, left:right], codes[y]
        for x in range(len(line)):
            out[x] = line[x]
    return codes


@kernel
def join_objects(
    earlier: Array, later: Array, boxes: Array, rule: int, background: Array, joined: Array
) -> None:
    """Crop, Foreground and Mask on two screens `(1, H, W)`, and their maximum, in one call.

    `boxes` holds the crop and then each masked box; `rule` is a position in RULES.
    """
    first, second, out = _cropped(earlier, boxes[0]), _cropped(later, boxes[0]), joined.ravel()
    if rule == 3 and len(background) <= 3:  # few enough colours for a single pass
        a, b, c = background[0], background[len(background) // 2], background[-1]
        p, q = first.ravel(), second.ravel()
        for x in range(len(out)):
            out[x] = ((p[x] != a) & (p[x] != b) & (p[x] != c)) | (
                (q[x] != a) & (q[x] != b) & (q[x] != c)
            )
    else:
        p = find_objects(first, rule, background).ravel()
        q = find_objects(second, rule, background).ravel()
        for x in range(len(out)):
            out[x] = p[x] | q[x]
    for box in boxes[1:]:
        joined[0, box[0] : box[1], box[2] : box[3]] = 0
