"""Finding the encoding of a text file."""

import codecs
import re
import warnings
from pathlib import Path

import chardet

# Left open, detection mistakes ordinary Windows-1252 town names for rarer encodings.
CODE_PAGES = (*(f"cp{page}" for page in range(1250, 1258)), "gb18030", "big5", "cp932", "cp949")
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *CODE_PAGES)
# Digits dilute chardet's confidence. No wrong answer of `benchmarks/tables.py encodings` had this.
_SURE = 0.05
# A byte, and the word around it, on which the Windows code pages disagree.
_DISPUTED = re.compile(rb"[^\x00-\x7f\x80\x85\x91-\x97\xa0][\x80-\xffA-Za-z]{0,30}")
_ASCII = bytes(range(128))


def codec_name(encoding: str) -> str:
    """Return Python's name for a text encoding, or refuse it."""
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise ValueError(f"Unknown encoding {encoding!r}; try utf-8 or cp1252.") from error


def detect_encoding(path: Path) -> str:
    """Return the encoding that chardet finds, with a warning where it is unsure."""
    data = path.read_bytes()
    found = chardet.detect(data, max_bytes=len(data), include_encodings=ENCODINGS)
    if found["encoding"] is None:
        raise ValueError(
            f"{path} is not text, xlsx, Parquet or npy; if it is text, pass its --encoding."
        )
    encoding = codec_name(found["encoding"])
    if encoding.startswith(("ascii", "utf")):
        return encoding
    _refuse_damaged_utf8(data, path)
    if found["confidence"] < _SURE and (first := _DISPUTED.search(data)):
        start = len(data[: first.start()].rstrip(_ASCII[65:]))
        word = data[start : first.end()].decode(encoding, "ignore")
        warnings.warn(
            f"{path.name} was read as {encoding}, which is a guess; if {word!r} is misspelt, name "
            "the right one with --encoding.",
            stacklevel=2,
        )
    return encoding


def undecodable(path: Path, encoding: str) -> ValueError:
    """Return the error for a file that is not in `encoding`, naming the first line that is not."""
    data, where = path.read_bytes(), ""
    try:
        data.decode(encoding)
    except UnicodeDecodeError as error:
        above = data[: error.start].decode(encoding, "ignore")
        line = max(above.count("\n"), above.count("\r")) + 1
        where = f" in line {line} (byte {data[error.start]:#04x})"
    return ValueError(
        f"{path} is not {encoding} text{where}; mend that, or name its encoding with --encoding."
    )


def _refuse_damaged_utf8(data: bytes, path: Path) -> None:
    """A code page decodes such a file too, and garbles every other letter in it."""
    n_sound = len(data.decode("utf-8", "ignore").encode().translate(None, _ASCII))
    # Up to half of the bytes of Chinese or Korean text pass for UTF-8 by chance.
    if 3 * n_sound >= 2 * len(data.translate(None, _ASCII)):
        raise undecodable(path, "utf-8")
