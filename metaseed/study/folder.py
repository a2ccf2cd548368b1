"""The folder in which a study is saved run by run, and in which it resumes and grows."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from metaseed._files import whole_files
from metaseed._text import append_csv, visible, write_csv
from metaseed.optimize.driver import HISTORY_DTYPE
from metaseed.study.runs import CLASS_SCORES, Run, Task

_FORMAT = 2
_COLUMNS = (*Task._fields, "best", "n_evals", "seconds", "status", "error", *CLASS_SCORES)
_OUTPUTS = ("runs.csv", "histories.jsonl", "report.html", "tables", "paper")
_FIXED, _EXTENSIBLE = ("max_evals", "time_limit", "seed"), ("optimizers", "problems")


class Folder:
    """`study.json` says what is run, `histories.jsonl` keeps each run, `runs.csv` lists them.

    A label keeps its meaning, and the budget and seed their values. All else may be added to.
    """

    def __init__(self, path: Path, design: dict[str, Any]) -> None:
        self.path = path
        self.journal, self.listing = path / "histories.jsonl", path / "runs.csv"
        self.record = path / "study.json"
        if self.record.exists():
            saved = self._saved_design()
            finished = [run for run in self.saved_runs().values() if not run.error]
            # What has no result yet, such as a plugin that only raised, may still be mended.
            for column, kind in enumerate(_EXTENSIBLE):
                used = {run[column] for run in finished}
                saved[kind] = {label: item for label, item in saved[kind].items() if label in used}
            self.design = _grown(saved, design, path)
        else:
            for name in filter(lambda name: (path / name).exists(), _OUTPUTS):
                raise ValueError(
                    f"{path} already holds {name}, but not from a study; choose another folder."
                )
            self.design = {"format": _FORMAT, **design}
        self._save_design()

    def note_state(self, design: dict[str, Any]) -> None:
        """Accept from now on what the runs themselves made of things, as by counting calls."""
        for kind in _EXTENSIBLE:
            for label, item in design[kind].items():
                known = self.design[kind][label]["fingerprints"]
                known += [digest for digest in item["fingerprints"] if digest not in known]
        self._save_design()

    def saved_runs(self) -> dict[Task, Run]:
        """Return every run that was written whole; of two with one task, the later."""
        if not self.journal.exists():
            return {}
        with self.journal.open("rb") as lines:
            return {run.task: run for line in lines if (run := _decode(line))}

    def rewrite(self, first: Sequence[Run]) -> None:
        """Put these runs first in both files, and keep all others after them."""
        runs = {run.task: run for run in first}
        runs |= {task: run for task, run in self.saved_runs().items() if task not in runs}
        with whole_files([self.journal, self.listing]) as (journal, listing):
            with journal.open("w", encoding="utf-8") as file:
                file.writelines(map(_encode, runs.values()))
            write_csv(listing, [_COLUMNS, *map(_row, runs.values())])

    @contextmanager
    def appending(self) -> Iterator[Callable[[Run], None]]:
        """Yield a function that saves one more run."""
        with (
            self.journal.open("a", encoding="utf-8", buffering=1) as journal,
            self.listing.open("a", encoding="utf-8", newline="", buffering=1) as listing,
        ):

            def save(run: Run) -> None:
                journal.write(_encode(run))
                append_csv(listing, [_row(run)])

            yield save

    def _saved_design(self) -> dict[str, Any]:
        try:
            saved = json.loads(self.record.read_bytes())
            if saved.get("format", 1) == _FORMAT:
                for item in (*saved["optimizers"].values(), *saved["problems"].values()):
                    item["fingerprints"] = list(item["fingerprints"])
            saved["runs"] = int(saved["runs"])
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ValueError(
                f"{self.record} is not the record of a study; choose another folder."
            ) from None
        # Format 1 did not record enough to tell whether a problem is still the same.
        if (found := saved.get("format", 1)) != _FORMAT:
            raise ValueError(
                f"{self.path} holds a study of format version {found}, to which this metaseed "
                "cannot safely add. It is left as it is; choose another folder."
            )
        return saved

    def _save_design(self) -> None:
        text = json.dumps(self.design, indent=2, ensure_ascii=True) + "\n"
        with whole_files([self.record]) as (draft,):
            draft.write_text(text, encoding="utf-8")


def _grown(saved: dict[str, Any], design: dict[str, Any], path: Path) -> dict[str, Any]:
    changes = [
        f"it has {key} {saved.get(key)}, not {design[key]}"
        for key in _FIXED
        if saved.get(key) != design[key]
    ] + [
        f"{visible(label)} has changed"
        for kind in _EXTENSIBLE
        for label, item in design[kind].items()
        if item["fingerprints"][0] not in saved[kind].get(label, item)["fingerprints"]
    ]
    if changes:
        same_budget = all(saved.get(key) == design[key] for key in _FIXED)
        rename = ", or keep the other runs by renaming what changed (not with as=)" * same_budget
        raise ValueError(
            f"{path} holds a different study ({changes[0]}); choose another folder{rename}."
        )
    grown = saved | {"runs": max(saved["runs"], design["runs"]), "versions": design["versions"]}
    for kind in _EXTENSIBLE:
        grown[kind] = saved[kind] | {k: v for k, v in design[kind].items() if k not in saved[kind]}
    if saved.get("versions") != design["versions"]:
        grown["earlier_versions"] = [*saved.get("earlier_versions", []), saved.get("versions")]
    return grown


def _row(run: Run) -> tuple[Any, ...]:
    best, status = ("", "failed") if run.error else (run.best, "ok")
    spent = run.n_evals, round(run.seconds, 6)
    return (*run.task, best, *spent, status, run.error, *run.class_scores)


def _encode(run: Run) -> str:
    history = {name: run.history[name].tolist() for name in HISTORY_DTYPE.names or ()}
    fields = {name: value for name, value in run._asdict().items() if value is not None}
    return json.dumps(fields | {"history": history}, default=np.ndarray.tolist) + "\n"


def _decode(line: bytes) -> Run | None:
    try:
        fields = json.loads(line)
        history = np.array(list(zip(*fields["history"].values(), strict=True)), HISTORY_DTYPE)
        centers = np.array(fields["centers"]) if "centers" in fields else None
        return Run(**fields | {"history": history, "centers": centers})
    except (ValueError, TypeError, KeyError):
        return None
