"""One file of a corpus: its name for messages, its format, and its bytes, decompressed."""

import lzma
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from bq.errors import BqError
from bq.storage import Location

DECOMPRESSORS: dict[str, Callable[[IO[bytes]], IO[bytes]]] = {
    ".gz": partial(pa.CompressedInputStream, compression="gzip"),
    ".bz2": partial(pa.CompressedInputStream, compression="bz2"),
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".xz": lzma.LZMAFile,
}


def plain_name(name: str) -> PurePosixPath:
    """Without the ending of its compression."""
    path = PurePosixPath(name)
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def format_of(name: str) -> str:
    return plain_name(name).suffix.lower()


@dataclass(frozen=True)
class SourceFile:
    name: str
    location: Location
    summaries: SourceFile | None = None  # for a file with a document a line, the one with their summaries

    def __str__(self) -> str:
        return self.name

    def open(self, stored: IO[bytes] | None = None) -> IO[bytes]:
        """`stored` is the file, if it is open already. Readers need to seek, hence the temporary file."""
        stored = stored or self.location.open("rb")
        decompress = DECOMPRESSORS.get(self.location.suffix.lower())
        if not decompress:
            return stored
        content = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with stored, decompress(stored) as stream:
                shutil.copyfileobj(stream, content, 2**20)
        except (OSError, EOFError, lzma.LZMAError) as error:
            content.close()
            raise BqError(f"{self} cannot be decompressed: {error}") from None
        content.seek(0)
        return content
