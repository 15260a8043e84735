"""The ends of a spiking network as torch modules: inputs that learn, outputs, and counting."""

from spikeenv.nn._decoder import PopulationDecoder
from spikeenv.nn._fields import GaussianFields
from spikeenv.nn._norm import RunningNorm
from spikeenv.nn._operations import count_operations
from spikeenv.nn._spikes import Spikes

__all__ = ["GaussianFields", "PopulationDecoder", "RunningNorm", "Spikes", "count_operations"]
