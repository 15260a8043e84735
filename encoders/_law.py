"""The rules that the kernels know. `_reference` spells each one out."""

from typing import Literal, NamedTuple

Rule = Literal["random", "refractory", "regular", "phase", "burst", "delay"]


class Law(NamedTuple):
    """A rule and its constants.

    Each rule turns a value into integers by float32 products alone, and counts in integers from
    there. Nothing can be fused or approximated, so every processor gives the same spikes.

    | rule       | input_scale        | pause_steps               | spread_steps          |
    |------------|--------------------|---------------------------|-----------------------|
    | random     | probability at 1   |                           |                       |
    | refractory | probability at 1   | dead steps                |                       |
    | regular    | spikes a step at 1 |                           |                       |
    | phase      | 2 ** phases        |                           | phases                |
    | burst      | spikes at 1        | shortest interval         | longest less shortest |
    | delay      |                    | rest before the next wait |                       |
    """

    rule: Rule
    input_scale: float = 1.0
    pause_steps: int = 0
    spread_steps: int = 0
