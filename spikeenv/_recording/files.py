"""Creates and replaces a recording's files without losing what was there."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from spikeenv._recording.header import Header, is_recording


@contextlib.contextmanager
def created(path: Path, draft: Path, header: Header) -> Iterator[io.FileIO]:
    """A file that holds `header`. It is `draft` until the block ends well, and then `path`."""
    if draft.is_symlink():  # writing would empty the file that it leads to
        raise _in_the_way(draft)
    draft.touch()
    with claimed(draft) as file:
        try:
            file.truncate(file.seek(0))  # what a killed run left
            write_all(file, header.to_bytes())
            yield file
            os.fsync(file.fileno())
            file.close()  # Windows renames and deletes no open file
            draft.replace(path)
        except BaseException:
            file.close()
            draft.unlink(missing_ok=True)
            raise
    # Windows cannot open a folder, and some file systems cannot sync one.
    with contextlib.suppress(OSError), _opened_folder(path.parent) as folder:
        os.fsync(folder)


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[io.FileIO]:
    """The file, locked and open for writing. It must be empty or a recording."""
    if not path.is_file():
        raise _in_the_way(path)
    with io.FileIO(path, "r+") as file:
        _lock(file.fileno(), path)
        if path.stat().st_size and not is_recording(file):
            raise _in_the_way(path)
        yield file


def write_all(file: io.FileIO, data: bytes) -> None:
    """An unbuffered file may take only a part. A buffer would stall the save on a full disk."""
    while data:
        data = data[file.write(data) :]


def check_replaceable(path: Path) -> None:
    """Refuse to go on if deleting `path` would lose anything but a recording that no one uses."""
    if path.exists():
        with claimed(path):
            pass


def _in_the_way(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} is in the way, and spikeenv replaces only its own recordings. Move or delete it "
        "yourself, or record under another name."
    )


@contextlib.contextmanager
def locked_folder(path: Path) -> Iterator[None]:
    """Keep other recorders out of the folder."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            _lock(stack.enter_context(_opened_folder(path)), path)
        yield


@contextlib.contextmanager
def _opened_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int, path: Path) -> None:
    """Keep other writers out until `descriptor` is closed, where the file system has locks."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # the second is how SMB says it
        raise BlockingIOError(
            f"{path} is in use by another recorder or an HDF5 program. Let that end first."
        ) from None
    except OSError:  # some network file systems have no locks
        pass
