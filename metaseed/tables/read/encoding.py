"""Finding the encoding of a text file."""

import codecs
import re
import warnings
from itertools import filterfalse, islice
from pathlib import Path

import chardet

# Left open, detection mistakes ordinary Windows-1252 town names for rarer encodings.
CODE_PAGES = (*(f"cp{page}" for page in range(1250, 1258)), "gb18030", "big5", "cp932", "cp949")
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", *CODE_PAGES)
# Below this confidence of chardet's, the user is shown a word to check.
_SURE = 0.05
_CHUNK_BYTES, _MAX_CHUNKS = 1 << 20, 4  # of text that is not all ASCII
_MAX_ASCII_WORDS = 10  # enough to show the language, and too few to drown the other words
# Bytes from 0x40 on may be the second of a character; GB18030's longest ones hold digits too.
_WORD = re.compile(rb"(?:(?:[\x81-\xfe][0-9]){2}|[\x40-\xff]){2,}")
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
    data = _deciding_bytes(path)
    # A byte-order mark decides alone, and UTF-16 and binary files have no words to pick out.
    sample = data if data.startswith(codecs.BOM_UTF8) or b"\0" in data else _distinct_words(data)
    found = chardet.detect(
        sample,
        max_bytes=len(sample),
        include_encodings=ENCODINGS,
        prefer_superset=not data.isascii(),  # signs such as £ beside ASCII words: Windows-1252
    )
    if found["encoding"] is None:
        raise ValueError(
            f"{path} is not text, nor in a known format; if it is text, pass its --encoding."
        )
    encoding = codec_name(found["encoding"])
    if encoding.startswith(("ascii", "utf")):
        return encoding
    _refuse_damaged_utf8(data, path)
    if (found["confidence"] < _SURE or sample.isascii()) and (first := _DISPUTED.search(data)):
        start = len(data[: first.start()].rstrip(_ASCII[65:]))
        word = data[start : first.end()].decode(encoding, "ignore")
        warnings.warn(
            f"{path.name} was read as {encoding}, which is a guess; if {word!r} is misspelt, name "
            "the right one with --encoding.",
            stacklevel=2,
        )
    return encoding


def _deciding_bytes(path: Path) -> bytes:
    """Return the first stretches of a file that are not plain ASCII, in whole lines."""
    chunks: list[bytes] = []
    with path.open("rb") as file:
        if b"\0" in (start := file.read(_CHUNK_BYTES)):
            return start + file.read()
        file.seek(0)
        while len(chunks) < _MAX_CHUNKS and (chunk := file.read(_CHUNK_BYTES)):
            chunk += file.readline(_CHUNK_BYTES)
            if not chunk.isascii():
                chunks.append(chunk)
    return b"".join(chunks)


def _distinct_words(data: bytes) -> bytes:
    """Return each word once, those that are not ASCII first.

    chardet weighs only the start of what it is given, and digits and repeats mislead it.
    """
    words = dict.fromkeys(_WORD.findall(data))
    plain = islice(filter(bytes.isascii, words), _MAX_ASCII_WORDS)
    return b" ".join([b"", *filterfalse(bytes.isascii, words), *plain, b""])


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
