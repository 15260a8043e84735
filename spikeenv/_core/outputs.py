"""Keeps a command from replacing a file that it did not write.

A picture or an export ends with a seal, which readers ignore: the name of its writer, and a
checksum. So one that the user has edited since counts as theirs. A table has no room for a seal,
and is known by how it begins.
"""

import os
import zlib
from pathlib import Path

# How each format takes a last line. Any other picture gets no seal, and so is never replaced.
_SEALS = {
    ".svg": "<!-- {} -->\n",
    **dict.fromkeys((".py", ".nir"), "# {}\n"),  # HDF5 ignores what follows its data
    **dict.fromkeys((".pdf", ".ps", ".eps", ".pgf"), "% {}\n"),
    **dict.fromkeys((".png", ".gif", ".jpg", ".jpeg", ".tif", ".tiff", ".webp"), "{}\n"),
}


def check_output(
    path: Path, writer: str, *, begins: bytes | tuple[bytes, ...] | None = None
) -> None:
    """Refuse a path that cannot be written, or that holds a file which `writer` did not write.

    Args:
        path: The file to come.
        writer: What will write it, such as "spikeenv demo".
        begins: For a table, the first bytes of every such table of this writer.
    """
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise ValueError(f"There is no folder {path.parent} to write {path.name} into. Make it.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"There is no permission to write {path}. Give another path.")
    if path.is_file() and path.stat().st_size and not _is_own(path, writer, begins):
        raise FileExistsError(
            f"{path} exists, and {writer} replaces only what it wrote itself. Give another name, "
            "or delete that file."
        )


def write_picture(path: Path, content: bytes, writer: str) -> None:
    """Write `content` with a seal, by which `check_output` lets `writer` replace it."""
    check_output(path, writer)  # a file may have come while the picture was made
    path.write_bytes(content + _seal(path, content, writer))


def _is_own(path: Path, writer: str, begins: bytes | tuple[bytes, ...] | None) -> bool:
    if begins is not None:
        with path.open("rb") as file:
            return file.read(4096).startswith(begins)
    size = len(_seal(path, b"", writer))
    if not size:
        return False
    content = path.read_bytes()
    return content[-size:] == _seal(path, content[:-size], writer)


def _seal(path: Path, content: bytes, writer: str) -> bytes:
    text = f"written by {writer}, CRC-32 {zlib.crc32(content):08x}"
    return _SEALS.get(path.suffix.lower(), "").format(text).encode()
