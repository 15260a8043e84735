"""Contact sheets that show what each row makes of its game, and the gallery for the docs."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from spikeenv._core.aliases import Array
from spikeenv._frames.atari.games import binary_stages, game_ids, table
from spikeenv._inspect.survey import survey
from tools.late_play import joined_frame, late_screens, most_varied

_EARLY = 5  # stretches of play before a sheet's first picture
_LATE_PICTURES = 4
_CAPTION = 12  # pixels
_GAP = 3


def contact_sheet(games: Sequence[str], steps: int, tries: int, seed: int) -> Image.Image:
    """A line a game: one early screen and the most varied later ones, each beside its frame."""
    tiles = []
    for game in games:
        pairs, palette = late_screens(game, steps, tries, seed)
        for place in [min(_EARLY, len(pairs) - 1), *most_varied(pairs, _LATE_PICTURES)]:
            screen = Image.fromarray(palette[pairs[place]].max(axis=0))
            top, bottom, left, right = table()[game]["crop"]
            ImageDraw.Draw(screen).rectangle((left - 1, top - 1, right, bottom), outline="magenta")
            frame = _white_on_black(joined_frame(binary_stages(game), pairs[place]))
            tiles += [(game, screen.resize((140, 160))), ("", frame.resize((160, 160), 0))]
    return _grid(tiles, columns=2 * (1 + _LATE_PICTURES))


def gallery(games: Sequence[str], seed: int) -> Image.Image:
    """One frame of each game, busier than most: the very fullest are flashes."""
    tiles = []
    for game in games:
        steps = list(survey(game_ids()[game], 300, seed, "binary"))[100:]
        frames = [step.frame for step in steps if step.moving] or [steps[-1].frame]
        frames.sort(key=np.count_nonzero)
        name = game_ids()[game].removeprefix("ALE/").removesuffix("-v5")
        tiles.append((name[:14], _white_on_black(frames[len(frames) * 2 // 3])))
    return _grid(tiles, columns=13).quantize(4)


def _white_on_black(frame: Array) -> Image.Image:
    return Image.fromarray((frame[0] * 255).astype(np.uint8))


def _grid(tiles: Sequence[tuple[str, Image.Image]], columns: int) -> Image.Image:
    width = max(tile.width for _, tile in tiles) + _GAP
    height = max(tile.height for _, tile in tiles) + _CAPTION
    sheet = Image.new("RGB", (columns * width + _GAP, -(-len(tiles) // columns) * height + _GAP))
    draw = ImageDraw.Draw(sheet)
    draw.rectangle((0, 0, *sheet.size), fill="#39424e")
    for place, (caption, tile) in enumerate(tiles):
        x, y = place % columns * width + _GAP, place // columns * height
        draw.text((x, y), caption, fill="white", font_size=9)
        sheet.paste(tile, (x, y + _CAPTION))
    return sheet
