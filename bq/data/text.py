"""Bytes to text."""

import io
import math
from pathlib import Path
from typing import TextIO

import charset_normalizer

from bq.errors import BqError


def _encoding(content: bytes, origin: str | Path) -> str:
    readings = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf)
    # Not `best()`, which takes some short UTF-8 texts, such as "£5", for Windows-1252.
    for reading in sorted(readings, key=lambda reading: reading.encoding != "utf_8"):
        if reading.encoding == "utf_8" or reading.bom or reading.chaos < 1:
            return reading.encoding.replace("utf_8", "utf_8_sig")
    raise BqError(f"{origin} is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")


def open_text(path: Path) -> TextIO:
    return path.open(encoding=_encoding(path.read_bytes(), path))


def decode(content: bytes, origin: str | Path) -> str:
    return io.TextIOWrapper(io.BytesIO(content), _encoding(content, origin)).read()


def read_text(path: Path) -> str:
    return decode(path.read_bytes(), path)
