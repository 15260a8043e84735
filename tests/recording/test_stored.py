"""Files of format version 1, one for each packing. Neither they nor these values may be updated.

The hashes are of the frames and spikes that the live env gave the policy while it was recorded.
"""

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from spikeenv import Recording, encoders
from spikeenv._cli import main
from spikeenv._recording.description import _BUILT_IN
from tests.recording.helpers import digest

STORED = Path(__file__).with_name("stored")
FIRST_KEY = 7124469584492492542
PINNED = {
    "bits.h5": ("ALE/Pong-v5", [3, 3], "b7294b63931f05bf", "b9d21a5616ba964e"),
    "bytes.h5": ("ALE/Breakout-v5", [4, 4], "3ca25522714000b1", "5e28977dada58580"),
    "floats.h5": ("CartPole-v1", [17, 9], "090102e6741df6eb", "21f56290cd7b217a"),
}


@pytest.mark.parametrize("name", PINNED)
def test_a_stored_file_keeps_its_meaning(name):
    recording = Recording(STORED / name)
    steps, spikes = recording.read(), torch.stack([item["spikes"] for item in recording])
    found = recording.config["env"], recording.episode_lengths.tolist()
    assert (*found, digest(steps["frames"]), digest(spikes)) == PINNED[name]
    assert steps["keys"][:2].tolist() == [FIRST_KEY, FIRST_KEY + 1]
    assert steps["actions"][:4].tolist() == [1, 0, 1, 0]
    assert steps["rewards"].sum() == (26 if name == "floats.h5" else 0)
    endings = steps["terminated" if name == "floats.h5" else "truncated"]
    assert (endings.nonzero()[0] + 1).tolist() == np.cumsum(found[1]).tolist()


@pytest.mark.parametrize("name", PINNED)
def test_the_documented_reader_reads_it(name):
    page = (Path(__file__).parents[2] / "docs" / "recordings.md").read_text("utf-8")
    reader = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1]
    names = {"recording": Recording(STORED / name)}
    exec(reader.replace('"breakout.h5"', "recording.path"), names)
    assert digest(names["frames"][names["is_step"]]) == PINNED[name][2]
    with h5py.File(STORED / name) as file:
        assert all(f"`{field}`" in page for field in file["rows"].dtype.names)


def test_a_file_of_the_earlier_defaults_opens_and_names_the_flags_that_resume_it(tmp_path, capsys):
    """f52a766 wrote it by `spikeenv record LunarLander-v3 --episodes 2 --max-steps 5`."""
    old = Recording(STORED / "lander_f52a766.h5")
    assert digest(old.read()["frames"]) == "6fe1d29fb938f502"
    assert digest(torch.stack([item["spikes"] for item in old])) == "90c67b8c9186fb6c"
    path = shutil.copyfile(old.path, tmp_path / "a.h5")
    words = ["record", "LunarLander-v3", f"-o={path}", "--episodes=3", "--max-steps=5", "--resume"]
    assert main(words) == 2
    flags = re.findall(r"Add .*?\((--\w+ \w+)\)", capsys.readouterr().err)
    assert flags == ["--preprocess auto", "--encoder poisson"]
    # Box2D's last digits differ between processors, so the saved games may not replay here.
    assert main([*words, *" ".join(flags).split(), "--no-verify"]) == 0
    assert Recording(path).episode_seeds.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(Recording(path).read(0, 10)["frames"], old.read()["frames"])


def test_a_file_can_name_every_built_in_encoder_and_nothing_else():
    exported = set(encoders.__all__) - {"Encoder", "uniform"}
    assert {name: getattr(encoders, name) for name in exported} == _BUILT_IN
