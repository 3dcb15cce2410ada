"""A corpus: the files behind a path, the split that each belongs to, and their rows."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bq.data import synthetic
from bq.data.columns import Columns
from bq.data.discovery import Files, find_files, is_archive, unpack
from bq.data.readers import READERS, Row
from bq.data.source import format_of
from bq.data.splits import SPLITS, Split
from bq.errors import BqError
from bq.storage import Location, opened

MAX_SYNTHETIC_ROWS = 10_000_000


class Document(NamedTuple):
    id: str
    text: str
    summary: str
    others: tuple[str, ...] = ()  # the references after the first, which count in scores but not in training

    @classmethod
    def of(cls, id: str, row: Row) -> Document:
        return cls(id, row.document, row.summary, row.others)

    @property
    def references(self) -> str | list[str]:
        return [self.summary, *self.others] if self.others else self.summary


@dataclass(frozen=True)
class Corpus:
    location: str
    columns: Columns
    files: Files
    unpacked: tempfile.TemporaryDirectory[str] | None = None  # an archive's files, which last as long as this does

    @classmethod
    def open(cls, location: str | Location, columns: Columns) -> Corpus:
        location = str(location)
        if location.startswith("synthetic:"):
            return cls(location, columns, {None: []})
        if not is_archive(location):
            return cls(location, columns, find_files(location))
        unpacked = tempfile.TemporaryDirectory(prefix="bq-")
        return cls(location, columns, unpack(location, Path(unpacked.name)), unpacked)

    def rows(self, split: Split | None) -> Iterator[Row]:
        if self.location.startswith("synthetic:"):
            yield from _synthetic(self.location)
        files = self.files[split]
        for file, stored in zip(files, opened([file.location for file in files]), strict=True):
            with file.open(stored) as content:
                try:
                    yield from READERS[format_of(file.name)](content, file, self.columns)
                except UnicodeDecodeError as error:
                    raise BqError(
                        f"{file} starts as {error.encoding} text and goes on as another; save it as UTF-8"
                    ) from None

    def all_rows(self) -> Iterator[tuple[Split | None, str, Row]]:
        """Every row with its file's split and its id, which defaults to its number in that split."""
        for split in self.files:
            number = 0
            for row in self.rows(split):
                number += not row.blank
                yield split, row.id or str(number), row

    def held_out(self) -> Corpus:
        """The part to summarize or score: the test files of a corpus that has splits, or else all of it."""
        if None in self.files:
            return self
        split = max(self.files, key=[None, *SPLITS].index)
        return replace(self, files={None: self.files[split]})

    def documents(self) -> Iterator[Document]:
        return (Document.of(id, row) for _, id, row in self.all_rows() if not row.blank)


def _synthetic(location: str) -> Iterator[Row]:
    match = re.fullmatch(r"synthetic:(\d{1,12})(?::(\d{1,12}))?", location)
    if not match or int(match[1]) > MAX_SYNTHETIC_ROWS:
        raise BqError(f"{location} should be synthetic:ROWS or synthetic:ROWS:SEED, up to {MAX_SYNTHETIC_ROWS:,} rows")
    return synthetic.reports(int(match[1]), int(match[2] or 0))
