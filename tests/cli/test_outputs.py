"""Outputs appear together or not at all, and leave nothing behind."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from metaseed._files import whole_files
from metaseed.cli import cluster, main

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and modes")


def write(folder, names, text):
    with whole_files([folder / name for name in names]) as drafts:
        for draft in drafts:
            draft.write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("locked", "bcd")
def test_an_output_that_is_open_elsewhere_keeps_all_as_they_were(
    tmp_path, monkeypatch, locked, has_links
):
    write(tmp_path, "bcd", "old")
    replace = Path.replace

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(
        Path, "replace", lambda path, to: (refuse if to.name == locked else replace)(path, to)
    )
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    with pytest.raises(PermissionError) as failure:
        write(tmp_path, "abcd", "new")
    assert failure.value.filename == str(tmp_path / locked)
    assert contents(tmp_path) == dict.fromkeys("bcd", "old")


@posix_only
def test_drafts_have_ordinary_permissions_unless_their_target_is_private(tmp_path):
    (tmp_path / "ordinary").mkdir()
    (tmp_path / "private").touch(0o600)
    with whole_files([tmp_path / "new", tmp_path / "private"]) as drafts:
        modes = [draft.parent.stat().st_mode & 0o777 for draft in drafts]
    assert modes == [(tmp_path / "ordinary").stat().st_mode & 0o777, 0o700]


def test_the_next_run_clears_the_drafts_of_a_killed_one_but_not_of_a_live_one(tmp_path):
    script = (
        "import sys; from pathlib import Path; from metaseed._files import whole_files\n"
        "with whole_files([Path(sys.argv[1])]) as (draft,):\n"
        "    draft.write_text('half'); print(flush=True); input()"
    )
    line = [sys.executable, "-c", script, tmp_path / "a"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        write(tmp_path, "a", "first")
        assert [path.read_text() for path in tmp_path.glob(".*/a")] == ["half"]
        other.kill()
    write(tmp_path, "a", "second")
    assert contents(tmp_path) == {"a": "second"}


@posix_only
@pytest.mark.parametrize(("handler", "status"), [(signal.SIG_DFL, 130), (signal.SIG_IGN, 0)])
def test_a_hangup_unwinds_unless_it_is_ignored(monkeypatch, handler, status):
    monkeypatch.setattr(cluster, "command", lambda _: os.kill(os.getpid(), signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        assert main(["cluster", "in.csv"]) == status
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_no_room_for_a_thread_gets_one_sentence(monkeypatch, capsys):
    def start_thread(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(cluster, "command", start_thread)
    assert main(["cluster", "in.csv"]) == 1
    assert capsys.readouterr().err.startswith("Error: Not enough memory")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_library_that_aborts_for_lack_of_memory_gets_one_sentence():
    script = (
        "import os, resource, sys; from metaseed.cli import cluster, main\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))\n"
        "def command(_): os.write(2, b'memory allocation of 9 bytes failed'); os.abort()\n"
        "cluster.command = command; sys.exit(main())"
    )
    ended = subprocess.run([sys.executable, "-c", script, "cluster", "in.csv"], capture_output=True)
    assert (ended.returncode, ended.stderr.count(b"\n")) == (1, 1)
    assert ended.stderr.startswith(b"Error: Not enough memory")
