"""The last line of a report or paper.tex, by which the next run knows the files of this one."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_START, _END = b"<!-- files written by metaseed: ", b" -->\n"
_CHUNK_BYTES = 1 << 22


class Record(NamedTuple):
    """The `command` that wrote some files of one folder, and their CRC-32 checksums by name."""

    command: str
    checksums: dict[str, int]
    holder: str  # the name of the file that ends with the record
    is_holder_unchanged: bool

    def wrote(self, file: Path) -> bool:
        """Whether a file of the folder is still as it was written."""
        if file.name == self.holder:
            return self.is_holder_unchanged
        return file.name in self.checksums and self.checksums[file.name] == _checksum(file)


def append_record(holder: Path, command: str, files: Iterable[Path]) -> None:
    """End a finished file with the checksums of itself and of those `files` that exist."""
    checksums = {x.name: _checksum(x) for x in files if x != holder and x.exists()}
    stated = {"command": command, "own": _checksum(holder), "files": checksums}
    with holder.open("ab") as stream:
        stream.write(_START + json.dumps(stated).encode() + _END)


def read_record(holder: Path) -> Record | None:
    """Return the record in a file, if it has one. A damaged record vouches for nothing."""
    body, start, rest = (holder.read_bytes() if holder.is_file() else b"").rpartition(_START)
    if not start:
        return None
    try:
        stated = json.loads(rest.removesuffix(_END))
        checksums = {x: crc for x, crc in stated["files"].items() if x == Path(x).name}
        return Record(stated["command"], checksums, holder.name, stated["own"] == zlib.crc32(body))
    except (ValueError, TypeError, KeyError, AttributeError):
        return Record("", {}, holder.name, False)


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
