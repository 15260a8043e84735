"""What the recording tests share."""

import hashlib
import json
from pathlib import Path

import h5py
import numpy as np

import spikeenv
from spikeenv.encoders import BernoulliEncoder

ENCODER = BernoulliEncoder(6)
EXAMPLES = Path(__file__).parents[2] / "examples"


def cartpole(path, **arguments):
    return spikeenv.record("CartPole-v1", path, **{"encoder": ENCODER, "episodes": 4, **arguments})


def assert_same_steps(found, expected, count=None):
    """`found` holds the first `count` steps of `expected`; by default all."""
    ours, theirs = found.read(), expected.read(0, count)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def digest(array):
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()[:16]


def rewrite_rows(path, stop=None, **storage):
    """Store the rows before `stop` anew, with plain h5py."""
    with h5py.File(path, "r+") as file:
        rows = file["rows"][:stop]
        del file["rows"]
        file.create_dataset("rows", data=rows, **storage)


def write_labels(path):
    """An HDF5 file of the user's, which speaks of recordings but is none."""
    with h5py.File(path, "w") as file:
        file["labels"], file.attrs["made for"] = np.arange(9), np.bytes_("spikeenv-recording")


def rewrite_description(path, change):
    """Let `change` edit the description, with plain h5py."""
    with h5py.File(path, "r+") as file:
        description = json.loads(file["description"][()])
        change(description)
        del file["description"]
        file["description"] = np.bytes_(json.dumps(description))
