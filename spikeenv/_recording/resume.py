"""Whether a call may add games to a recording: only if it would have written that recording.

Of a function, a file holds only the name. So saved games are played again, and must come out the
same byte for byte.
"""

from collections.abc import Iterable
from pathlib import Path

from spikeenv._core.describe import argument_to_add, differences
from spikeenv._recording.dataset import HOW_TO_JOIN
from spikeenv._recording.description import Description, codec_of
from spikeenv._recording.shard import Shard

REPLAYING = "replaying saved games (verify=False or --no-verify skips this)"


def check_same_arguments(shard: Shard, description: Description) -> None:
    """Refuse to add to a recording that was made with other arguments."""
    saved = shard.header.description
    if not (found := list(differences(saved, description))):
        return
    was, now = saved["config"], description["config"]
    fix = argument_to_add(was, now)
    fix = fix and f"{fix[:-1]} (--preprocess {was['preprocess'][0]})."
    if saved["spikes"]["built_in"] and was["encoder"]["type"] != now["encoder"]["type"]:
        word = was["encoder"]["type"].removesuffix("Encoder").lower()
        flag = "" if word == "null" else f" (--encoder {word})"
        fix += f" Add encoder={codec_of(saved).encoder}{flag}."
    raise ValueError(
        f"{shard.path} was recorded with other arguments: {'; '.join(found[:3])}."
        f"{fix or ' Give the same ones.'} Or choose another name, or give overwrite=True "
        f"(--overwrite). {HOW_TO_JOIN}"
    )


def check_same_rows(path: Path, agreements: Iterable[bool]) -> None:
    """Refuse to add to a recording unless all its rows that were played again came out the same."""
    if not all(agreements):
        raise ValueError(
            f"{path} holds other games than this call plays from the same seeds, so the "
            "policy or the env has changed. Choose another name, or give overwrite=True "
            "(--overwrite). If they are the same, and only do not follow from the seed, give "
            f"verify=False (--no-verify). {HOW_TO_JOIN}"
        )
