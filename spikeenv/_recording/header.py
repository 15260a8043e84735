"""The HDF5 structure that stands before the rows: made in memory, and checked when read.

HDF5 changes its indexes in place, so a crash or a full disk can ruin all of a file. Here the
library never writes to the disk. The rows are one contiguous table at the file's end, which grows
by plain appends, and a new header then declares them.
"""

import errno
import io
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spikeenv._core.extras import optional
from spikeenv._core.limits import SizeError
from spikeenv._recording.description import Description, row_type

FORMAT = b"spikeenv-recording"
VERSION = 1
# All that a save changes lies in this page. A kill cannot cut a write that lies within one page.
FIRST_PAGE = 4096
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LONGEST_DESCRIPTION = 2**24
# HDF5 tucks smaller datasets into shared blocks, where the table could not grow.
_SHARED_BLOCK = 2048


class RecordingError(ValueError):
    """A file is truncated, damaged, compressed, not a recording, too new, or too large."""


@dataclass(frozen=True)
class Header:
    """What a file declares. `planned` is the number of games that the run was asked for."""

    description: Description
    row: np.dtype[Any]
    rows: int = 0
    planned: int = 0

    def to_bytes(self) -> bytes:
        """All of the file up to the first row. Its length depends on the description alone."""
        h5py, image = optional("h5py"), io.BytesIO()
        text = json.dumps(self.description).encode().ljust(2 * _SHARED_BLOCK)
        if len(text) > _LONGEST_DESCRIPTION:
            raise ValueError("The env's configuration is above 16 MiB, too large to record.")
        with h5py.File(image, "w", libver="earliest") as file:
            file.attrs["format"] = np.bytes_(FORMAT)
            file.attrs["version"] = np.int64(VERSION)
            file.attrs["planned"] = np.int64(self.planned)
            table = file.create_dataset("rows", (self.rows,), self.row, fill_time="never")
            stored = file.create_dataset("description", data=np.bytes_(text))
            end = stored.id.get_offset() + len(text)
            if self.rows:
                table[0] = np.zeros((), self.row)  # gives the table its place, and fills nothing
                if table.id.get_offset() != end:
                    raise RuntimeError(f"h5py {h5py.__version__} lays files out in a new way.")
        return image.getvalue()[:end]


def is_recording(stream: BinaryIO) -> bool:
    """Whether the open file bears a recording's mark, be it sound or not."""
    try:
        with optional("h5py").File(stream, "r") as file:
            return bool(_attribute(file, "format", "S") == FORMAT)
    except Exception:  # HDF5 opens no truncated file
        return (page := _first_page(stream)).startswith(_SIGNATURE) and FORMAT in page


def read_header(path: Path, stream: BinaryIO) -> tuple[Header, int]:
    """The checked header of the open file, and the offset of its first row.

    HDF5 reads it in pieces, which do not fit if a recorder saves between them. We then retry.
    """
    h5py, page = optional("h5py"), _first_page(stream)
    if not _SIGNATURE.startswith(page[: len(_SIGNATURE)]):
        raise RecordingError(f"{path} is not a spikeenv recording: it is not an HDF5 file.")
    size = stream.seek(0, io.SEEK_END)
    try:
        with h5py.File(stream, "r") as file:
            found = _checked(path, file, size)
    except Exception as error:  # h5py and json raise nearly every kind for a malformed file
        if _first_page(stream) != page:
            return read_header(path, stream)
        # A bad address gives EINVAL. Any other errno is a fault of the disk or the network.
        of_the_disk = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        if of_the_disk or isinstance(error, RecordingError):
            raise
        if "truncated file" in str(error) or size < 96:
            raise RecordingError(
                f"{path} is truncated: it ends after {size:,} bytes. Copy or record it again."
            ) from error
        raise malformed(path, error) from error
    return found if _first_page(stream) == page else read_header(path, stream)


def _first_page(stream: BinaryIO) -> bytes:
    stream.seek(0)
    try:
        return stream.read(FIRST_PAGE)
    except PermissionError as error:  # it did open, so its permissions are not the cause
        raise PermissionError(
            f"{stream.name} is locked, and its file system, as SMB does, lets no one else read a "
            "locked file. Let the recorder or HDF5 program that has it end first."
        ) from error


def malformed(path: Path, error: Exception) -> RecordingError:
    """The error for a file whose contents raised `error`."""
    if isinstance(error, SizeError):
        return RecordingError(f"{path} declares sizes above the limit. {error}")
    if isinstance(error, OverflowError):
        return RecordingError(f"{path} declares absurd sizes. {error}")
    reason = f"it lacks {error}" if type(error) is KeyError else error
    return RecordingError(f"{path} is damaged or malformed: {reason}")


def _checked(path: Path, file: Any, size: int) -> tuple[Header, int]:
    if _attribute(file, "format", "S") != FORMAT:
        raise RecordingError(f"{path} is not a spikeenv recording: it is some other HDF5 file.")
    version = _attribute(file, "version", "iu")
    if version is not None and version > VERSION:
        raise RecordingError(
            f"{path} is newer than this spikeenv: it has format version {version}, and version "
            f"{VERSION} is the last known here. Upgrade spikeenv."
        )
    planned = _attribute(file, "planned", "iu")
    if version != VERSION or planned is None:
        raise ValueError("its attributes 'version' and 'planned' must be positive integers")
    text = _dataset(path, file, "description", min(size, _LONGEST_DESCRIPTION))
    if text.shape != () or text.dtype.kind != "S":
        raise ValueError("its description must be one string of fixed length")
    description = json.loads(text[()])
    row, table = row_type(description), _dataset(path, file, "rows", size)
    if table.dtype != row or table.ndim != 1:
        raise ValueError("its table of rows does not match its description")
    offset = table.id.get_offset() if len(table) else text.id.get_offset() + text.nbytes
    if offset is None or offset + table.nbytes > size:
        raise RecordingError(f"{path} is truncated: it does not hold its {len(table):,} rows.")
    return Header(description, row, len(table), int(planned)), offset


def _attribute(file: Any, name: str, kinds: str) -> Any:
    """A scalar attribute of one of NumPy's `kinds`; None, with nothing read, for any other."""
    if name not in file.attrs:
        return None
    attribute = file.attrs.get_id(name)
    return file.attrs[name] if attribute.shape == () and attribute.dtype.kind in kinds else None


def _dataset(path: Path, file: Any, name: str, most_bytes: int) -> Any:
    """A dataset that lies whole in this file, so reading it opens no other file and no plugin."""
    h5py = optional("h5py")
    link = file.get(name, getlink=True)
    if not isinstance(link, h5py.HardLink):
        raise ValueError(f"its dataset {name!r} is " + ("a link" if link else "missing"))
    dataset = file[name]
    storage = dataset.id.get_create_plist()
    declared = dataset.size * dataset.id.get_type().get_size()
    if declared > most_bytes and not storage.get_nfilters():  # compressed data outgrows its file
        raise RecordingError(
            f"{path} declares absurd sizes: {declared:,} bytes of {name!r}, where at most "
            f"{most_bytes:,} can be."
        )
    if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
        raise ValueError(f"its dataset {name!r} is virtual or kept in another file")
    if storage.get_layout() != h5py.h5d.CONTIGUOUS:
        plain = path.with_name(f"plain-{path.name}")
        command = shlex.join(["h5repack", "-l", "CONTI", str(path), str(plain)])
        raise RecordingError(
            f"{path} was compressed or repacked, and spikeenv reads rows straight from the disk. "
            f"Make a plain copy to use in its place: {command}"
        )
    return dataset
