"""Unpacking gzip, bzip2 and xz files, and zip archives of one file."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

MAX_UNPACKED_BYTES = 4 * 10**9
# Real tables shrink 3 to 30 times; a large file that shrinks far more is a decompression bomb.
_MAX_RATIO, _HARMLESS_BYTES = 200, 50_000_000
_CHUNK_BYTES = 1 << 22
ZIP_SIGNATURE = b"PK\x03\x04"
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# RuntimeError is zipfile's for a password or an unknown method.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def is_compressed(path: Path, signature: bytes) -> bool:
    """Whether a file that starts with these bytes is one to unpack. A workbook is not."""
    if not signature.startswith(ZIP_SIGNATURE):
        return any(re.match(start, signature) for start in _OPENERS)
    try:
        with zipfile.ZipFile(path) as archive:
            return not any(name.lower().endswith("workbook.xml") for name in archive.namelist())
    except zipfile.BadZipFile as error:
        raise _damaged(path, error) from error


def unpack(path: Path, signature: bytes, target: Path) -> None:
    """Write the content of a compressed file to `target`, unless it is over the limit."""
    with path.open("rb") as packed, target.open("wb") as unpacked:
        content = _content(path, packed, signature)
        while chunk := _next_chunk(path, content):
            unpacked.write(chunk)
            # A stream does not state its size, so it is estimated from the ratio so far.
            if unpacked.tell() > _HARMLESS_BYTES and not signature.startswith(ZIP_SIGNATURE):
                estimate = unpacked.tell() * path.stat().st_size / packed.tell()
                check_unpacked_size(path, estimate, MAX_UNPACKED_BYTES, "unpack it first")


def check_unpacked_size(path: Path, size: float, limit: int, advice: str) -> None:
    """Refuse a file whose content is over `limit` bytes, or out of proportion to the file."""
    if size > min(limit, max(_HARMLESS_BYTES, _MAX_RATIO * path.stat().st_size)):
        raise ValueError(
            f"{path} unpacks to about {size / 1e6:,.0f} MB, over the limit of {limit / 1e9:g} GB "
            f"or {_MAX_RATIO} times its size; {advice}."
        )


def _content(path: Path, packed: IO[bytes], signature: bytes) -> IO[bytes]:
    for start, opener in _OPENERS.items():
        if re.match(start, signature):
            return opener(packed)
    archive = zipfile.ZipFile(packed)
    # macOS adds hidden files to every archive that it makes.
    files = [f for f in archive.infolist() if not re.search(r"/$|(^|/)\.[^/]*$", f.filename)]
    if len(files) != 1:
        raise ValueError(
            f"{path} is no xlsx workbook, and holds {len(files):,} files in place of one table; "
            "unpack the table, or save it as xlsx."
        )
    # zipfile reads no further than the stated size.
    check_unpacked_size(path, files[0].file_size, MAX_UNPACKED_BYTES, "unpack it first")
    try:
        return archive.open(files[0].filename)
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def _next_chunk(path: Path, content: IO[bytes]) -> bytes:
    try:
        return content.read(_CHUNK_BYTES)
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is cut off, damaged or locked by a password ({error}).")
