import bz2
import gc
import gzip
import io
import lzma
import tempfile
import zipfile

import polars as pl
import pytest
from customers import HEADER, as_text, customers

from metaseed.tables import read_table
from metaseed.tables.read import compressed

ROWS = customers()
TEXT = as_text([HEADER, *ROWS]).encode()


def zipped(data, others=("folder/", "__MACOSX/folder/._t.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/t.csv", data)
        for name in others:
            archive.writestr(name, b"")
    return buffer.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("content", ["csv", "parquet", "excel", "ndjson"])
@pytest.mark.parametrize("kind", PACKERS)
def test_a_compressed_table_is_read_and_its_copy_removed(tmp_path, scratch, kind, content):
    frame = pl.DataFrame(ROWS, HEADER, orient="row")
    getattr(frame, f"write_{content}")(buffer := io.BytesIO())
    (tmp_path / "t").write_bytes(PACKERS[kind](buffer.getvalue()))
    read = read_table(tmp_path / "t")
    assert pl.concat(read.blocks()).equals(frame) and read.origin.path == tmp_path / "t"
    del read
    gc.collect()
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("kind", PACKERS)
def test_errors_name_the_users_file(tmp_path, scratch, kind):
    path = tmp_path / "t"
    for data, cause in [
        (PACKERS[kind](TEXT)[:-50], "is cut off"),
        (PACKERS[kind](b"a,b\n1,2\n3,4,5\n6,7\n"), "has 3 cells"),
        (PACKERS[kind](gzip.compress(TEXT)), "is compressed .* twice"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=cause) as refusal:
            read_table(path)
        assert str(path) in str(refusal.value) and not any(scratch.iterdir())


def test_an_archive_of_several_files_is_refused(tmp_path):
    (tmp_path / "t.zip").write_bytes(zipped(TEXT, ["other.csv"]))
    with pytest.raises(ValueError, match="holds 2 files"):
        read_table(tmp_path / "t.zip")


def test_a_stream_past_the_limit_is_refused_before_much_is_unpacked(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"0,0\n" * 2_500_000) * 1_000)  # 10 GB
    with pytest.raises(ValueError, match="over the limit of 4 GB or 200 times its size"):
        compressed.unpack(tmp_path / "t.gz", b"\x1f\x8b", tmp_path / "t")
    assert (tmp_path / "t").stat().st_size < 60_000_000


def test_an_archive_past_the_limit_is_refused_unopened(tmp_path):
    (tmp_path / "t.zip").write_bytes(zipped(b"0,0\n" * 15_000_000))
    with pytest.raises(ValueError, match="unpacks to about 60 MB"):
        read_table(tmp_path / "t.zip")
