"""A run's `checkpoint.pt`: read with care, and replaced only while it is the run's own."""

import contextlib
import hashlib
import io
import os
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from spikeenv._envs.checkpoint import check_envelope

_FORMAT, _VERSION = "spikeenv-run", 1
_KEYS = {"parts", "envs", "steps", "games", "torch_random"}


class CheckpointFile:
    """`folder/checkpoint.pt`. It is ours while it has the bytes that we last wrote or adopted."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "checkpoint.pt"
        self._own_digest: bytes | None = None

    def check_free(self) -> None:
        """Refuse a folder that holds a checkpoint, or cannot hold one."""
        if os.path.lexists(self.path):
            raise FileExistsError(
                f"{self.path} holds an earlier run. Resume it, delete it, or choose another folder."
            )
        nearest = next(folder for folder in self.path.absolute().parents if folder.exists())
        if not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is a file. Give a folder for the run.")

    def read(self) -> tuple[dict[str, Any], bytes]:
        """What the file holds, and its digest."""
        foreign = (
            f"{self.path} is not the checkpoint of a Run, or is damaged. Give the run's own folder."
        )
        data = self.path.read_bytes()
        try:
            saved: dict[str, Any] = torch.load(io.BytesIO(data), "cpu", weights_only=True)
        except Exception as error:  # torch has no one error for bytes that it cannot read
            raise ValueError(foreign) from error
        check_envelope(saved, (_FORMAT, _VERSION), _KEYS, self.path, foreign)
        return saved, hashlib.sha256(data).digest()

    def adopt(self, digest: bytes | None) -> None:
        """Take the file with this digest for our own, and delete the drafts of a killed run."""
        self._own_digest = digest
        for draft in self.path.parent.glob(".*.spikeenv-draft"):
            with contextlib.suppress(OSError):
                draft.unlink()

    def write(self, state: dict[str, Any]) -> None:
        """Replace the file in one step, so that an interrupted write leaves the old one whole."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft(self.path, lambda file: _save(state, file))
        is_free = not os.path.lexists(self.path)
        if not (is_free or (self.path.is_file() and _digest(self.path) == self._own_digest)):
            rescued = draft.rename(self.path.with_name(f"checkpoint-{uuid.uuid4().hex[:12]}.pt"))
            raise FileExistsError(
                f"{self.path} holds an earlier run, or another program's file, and is left as it "
                f"is. This run was saved as {rescued.name} beside it: to resume, move that into a "
                "folder of its own as checkpoint.pt."
            )
        try:
            digest = _digest(draft)
            draft.replace(self.path)
        except FileNotFoundError:  # another process resumed this run, and deleted the draft
            return self.write(state)
        self._own_digest = digest


def replace_with(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Make `path` hold all that `write` writes, or leave it as it is."""
    _draft(path, write).replace(path)


def _draft(path: Path, write: Callable[[BinaryIO], object]) -> Path:
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.spikeenv-draft")
    try:
        with draft.open("x+b") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException as error:
        draft.unlink(missing_ok=True)
        cause = error.__context__ if isinstance(error, RuntimeError) else error  # torch hides it
        if isinstance(cause, OSError):
            raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise
    return draft


def _save(state: dict[str, Any], file: BinaryIO) -> None:
    torch.save({"format": _FORMAT, "version": _VERSION, **_plain(state)}, file)
    file.seek(0)
    try:
        torch.load(file, map_location="meta", weights_only=True)
    except pickle.UnpicklingError as error:
        raise TypeError(
            "A part's state_dict holds something that resume could not load, so the previous "
            "checkpoint is kept. Give tensors, numbers and strings, in lists and dicts."
        ) from error


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _plain(state: Any) -> Any:
    """`state` without the NumPy scalars that a user's learning-rate schedule leaves in it."""
    if type(state) is dict:
        return {key: _plain(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(_plain, state))
    return state.item() if isinstance(state, np.generic) else state
