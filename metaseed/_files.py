"""Writing output files whole or not at all, and never over a file of the user's."""

import errno
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# The ways in which a process is asked to end, besides Ctrl-C.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_DRAFT_PREFIX, _DRAFT_LETTERS = ".metaseed-", 8


@contextmanager
def whole_files(
    targets: Sequence[Path],
    inputs: Iterable[Path] = (),
    is_own: Callable[[Path], bool] = lambda _: True,
    optional: Collection[Path] = (),
) -> Iterator[list[Path]]:
    """Yield a draft path for each target, and move all drafts into place if the block succeeds.

    Enter it before the work, so that a bad destination is refused early. After any failure the
    targets are as they were, and folders made for them are gone. A draft that was never written
    removes its target, which would be left over from an earlier run. No target may be in `inputs`.

    An existing target that fails `is_own` is neither replaced nor removed. It is refused at once,
    or, if it is `optional`, only when its draft has been written.
    """
    _check_targets(targets, inputs)
    owned = {x: _version(x) for x in targets if x.exists() and is_own(x)}
    check_own([x for x in targets if x not in optional], owned.__contains__)
    with ExitStack() as cleanup:
        drafts, folders = [], dict[tuple[Path, bool], Path]()
        for target in targets:
            for folder in reversed([above for above in target.parents if not above.exists()]):
                folder.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, folder)
            # Shared, since each takes a file descriptor and a paper may have hundreds of files.
            if (place := (target.parent, _is_private(target))) not in folders:
                folders[place] = cleanup.enter_context(_draft_folder(*place))
            drafts.append(folders[place] / target.name)
        try:
            yield drafts
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise OSError(error.errno, error.strerror, str(targets[0].parent)) from error
            raise
        for draft in filter(Path.exists, drafts):
            # Some file systems report a full disk only here.
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        # A file may have been saved while the work went on.
        free = {x for x in targets if not x.exists() or owned.get(x) == _version(x) or is_own(x)}
        draft_of = dict(zip(targets, drafts, strict=True))
        check_own([x for x in targets if draft_of[x].exists()], free.__contains__)
        changing = [x for x in targets if x in free]
        with _interrupts_ignored():
            _publish_all([draft_of[x] for x in changing], changing)


def check_own(targets: Iterable[Path], is_own: Callable[[Path], bool]) -> None:
    """Refuse to go on if a target exists and fails `is_own`."""
    foreign = [target for target in targets if target.exists() and not is_own(target)]
    if len(foreign) == 1:
        raise ValueError(
            f"{foreign[0]} would be replaced, but this command did not write it, or it was edited "
            "since; move it away, or choose another --out."
        )
    if foreign:
        raise ValueError(
            f"{foreign[0]} and {len(foreign) - 1} more beside it would be replaced, but nothing "
            "shows that this command wrote them; move that folder away, or choose another --out."
        )


def _version(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _check_targets(targets: Sequence[Path], inputs: Iterable[Path]) -> None:
    existing_inputs = [path for path in inputs if path.exists()]
    for target in filter(Path.exists, targets):
        if not target.is_file():
            raise ValueError(f"Cannot write the file {target}: a folder or device has that name.")
        if any(target.samefile(path) for path in existing_inputs):
            raise ValueError(f"The output {target} would replace an input; choose another --out.")


def _is_private(target: Path) -> bool:
    return os.name != "nt" and target.exists() and not target.stat().st_mode & 0o004


@contextmanager
def _draft_folder(parent: Path, is_private: bool) -> Iterator[Path]:
    """A hidden folder on the targets' file system, from which a rename is atomic.

    Not `mkdtemp`'s: on Windows, files keep its private permissions when they are moved out.
    """
    _clear_abandoned(parent)
    with ExitStack() as cleanup:
        while True:
            folder = parent / (_DRAFT_PREFIX + os.urandom(_DRAFT_LETTERS // 2).hex())
            try:
                folder.mkdir(0o700 if is_private else 0o777)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(parent)) from error
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            # Until it is locked, another run may take it for abandoned.
            with suppress(FileNotFoundError, BlockingIOError):
                cleanup.enter_context(_in_use(folder))
                if folder.exists():
                    break
        yield folder


def _clear_abandoned(parent: Path) -> None:
    """Remove the draft folders of runs that were killed; a lock ends with its process."""
    for folder in parent.glob(_DRAFT_PREFIX + "?" * _DRAFT_LETTERS):
        with suppress(OSError):
            if sys.platform == "win32":
                (folder / ".lock").unlink()  # fails while it is open
                shutil.rmtree(folder)
            else:
                with _in_use(folder) as is_locked:
                    if is_locked:
                        shutil.rmtree(folder)


@contextmanager
def _in_use(folder: Path) -> Iterator[bool]:
    """Lock a folder, or raise BlockingIOError. Yield False on a file system without such locks."""
    if sys.platform == "win32":
        with (folder / ".lock").open("wb"):
            yield True
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            is_locked = True
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                is_locked = False
            yield is_locked
        finally:
            os.close(descriptor)


def _publish_all(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    """If one target cannot be replaced, as when a spreadsheet has it open, put the others back."""
    with ExitStack() as undo:
        for number, (draft, target) in enumerate(zip(drafts, targets, strict=True)):
            earlier = draft.with_name(f".earlier-{number}")
            try:
                if len(targets) > 1 and target.exists():
                    _keep(target, earlier)
                _publish(draft, target)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(target)) from error
            undo.callback(_publish, earlier, target)
        undo.pop_all()


def _keep(file: Path, copy: Path) -> None:
    try:
        copy.hardlink_to(file)
    except OSError:  # a file system without links
        shutil.copy2(file, copy)


def _publish(draft: Path, target: Path) -> None:
    if not draft.exists():
        target.unlink(missing_ok=True)
        return
    if target.exists():
        shutil.copymode(target, draft)  # a file that was made private stays so
    draft.replace(target)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _interrupts_ignored() -> Iterator[None]:
    """Keep Ctrl-C from landing between two renames, which would mix old and new files."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, *ENDING_SIGNALS):
                restore.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield
