"""The base classes of the built-in encoders, which state a law and leave the rest to a writer."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

from spikeenv.encoders._encoder import Encoder
from spikeenv.encoders._inputs import ArrayOrTensor
from spikeenv.encoders._law import Law
from spikeenv.encoders._writers import Writer, fire_built_in


class BuiltinEncoder(Encoder):
    """An encoder that the library can write straight into its final dtype and layout."""

    fire = fire_built_in

    def _writer_for(self, *request: Any) -> Writer:
        # A loop asks for the same at every call, and picking anew takes a fifth of a small frame.
        last = vars(self).get("_last_writer")
        if last is None or last[0] != request:
            last = vars(self)["_last_writer"] = request, super()._writer_for(*request)
        writer: Writer = last[1]
        return writer

    def __getstate__(self) -> dict[str, Any]:
        # Without what is cached, which are internals that a pickle must outlive.
        cached = vars(self).keys() & {"_law", "_table", "_last_writer"}
        return {name: value for name, value in vars(self).items() if name not in cached}


class LawEncoder(BuiltinEncoder):
    """An encoder whose spikes come from one of the rules that the kernels know."""

    @cached_property
    @abstractmethod
    def _law(self) -> Law: ...

    def _law_input(self, frames: ArrayOrTensor) -> ArrayOrTensor:
        """What the rule reads of float32 `frames`, `(B, ...)`."""
        return frames


class DelayEncoder(LawEncoder):
    """An encoder that turns each value into a delay, for the rule "delay"."""

    @abstractmethod
    def _delays(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        """For float32 `(B, N)`, the steps up to and including each first spike; 0 for never."""

    def _law_input(self, frames: ArrayOrTensor) -> ArrayOrTensor:
        return self._delays(frames.reshape(len(frames), -1))
