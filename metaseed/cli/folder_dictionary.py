"""The output folder's columns.csv: its edits are used by the next run, and written back."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaseed.tables import Segmentation
    from metaseed.tables.dictionary.entry import Entry
    from metaseed.tables.dictionary.sheet import Checksums

_COMMENT = "<!-- checksums of columns.csv: "


class FolderDictionary:
    """The `edits` in a folder's own dictionary, and the `other` one that --dictionary names."""

    def __init__(self, out: Path, other: Path | None) -> None:
        self.path = out / "columns.csv"
        other = other / self.path.name if other and other.is_dir() else other
        self.other = other
        self.is_read = bool(other) or self.path.is_file()
        self.edits: dict[str, Entry] = {}
        self._written: Checksums = {}
        self._changed: list[str] = []

    @property
    def inputs(self) -> list[Path]:
        """The dictionary that no output may replace. The folder's own is written anew."""
        if self.other is None or self.other.resolve() == self.path.resolve():
            return []
        return [self.other]

    def read(self) -> dict[str, "Entry"]:
        """Return what is declared: the other dictionary over the folder's edits."""
        from metaseed.tables.dictionary.entry import overlay
        from metaseed.tables.dictionary.sheet import read_dictionary, read_edits

        if self.path.is_file():
            self._written = self._read_checksums()
            self.edits = read_edits(self.path, self._written)
        return overlay(self.edits, read_dictionary(self.other) if self.other else {})

    def write(self, result: "Segmentation", draft: Path) -> None:
        """Write the run's dictionary with the edits in it. It comes before the model is saved."""
        earlier = self._written
        self._written = result.write_dictionary(draft, self.edits, earlier)
        self._changed = [x for x, cells in self._written.items() if earlier.get(x, cells) != cells]

    def note_in_report(self, report: Path) -> None:
        """Keep the checksums in the report, for a method that writes no model to hold them."""
        text = re.sub("[<>-]", lambda sign: f"\\u{ord(sign[0]):04x}", json.dumps(self._written))
        with report.open("a", encoding="utf-8") as page:
            page.write(f"{_COMMENT}{text} -->\n")

    def summary(self) -> dict[str, Any]:
        """Return the files and the edited cells, as plain JSON values."""
        edits = [{"column": name, "fields": list(e.declared())} for name, e in self.edits.items()]
        given = self.other and str(self.other)
        return {"path": str(self.path), "edits": edits, "given": given, "changed": self._changed}

    def _read_checksums(self) -> "Checksums":
        """Without any, the file is the user's own, and every cell is an edit."""
        import msgspec

        from metaseed.tables.dictionary.sheet import Checksums

        holder: Any = msgspec.defstruct("Holder", [("written", Checksums)])
        with suppress(OSError, msgspec.DecodeError, ValueError, RecursionError):
            if (model := self.path.with_name("model.json")).exists():
                return msgspec.json.decode(model.read_bytes(), type=holder).written
            comment = self.path.with_name("report.html").read_text("utf-8").rpartition(_COMMENT)[2]
            return msgspec.json.decode(comment.partition(" -->")[0], type=Checksums)
        return {}
