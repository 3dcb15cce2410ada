"""The documents to summarize or to evaluate on."""

import sys
from collections.abc import Iterator
from itertools import islice

from bq.data.columns import Columns
from bq.data.corpus import Corpus, Document
from bq.data.limits import MAX_CHARACTERS
from bq.data.text import decode, read_text
from bq.errors import BqError
from bq.storage import local_path

TEXT_SUFFIXES = ("", ".txt", ".text", ".md")
MAX_TEXT_BYTES = 4 * MAX_CHARACTERS


def documents_to_summarize(location: str, column: str | None) -> Iterator[Document]:
    """Standard input and a text file are one document each. A corpus gives one for each row, empty or not."""
    if location == "-":
        content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
        _check_size("standard input", len(content))
        return iter([Document("-", decode(content, "standard input"), "")])
    path = local_path(location)
    if path.is_file() and path.suffix.lower() in TEXT_SUFFIXES:
        _check_size(location, path.stat().st_size)
        return iter([Document(path.name, read_text(path), "")])
    corpus = Corpus.open(location, Columns(column, needed=("document",)))
    for _, _, row in corpus.all_rows():  # so that a fault in the last row does not waste the work on all others
        if len(row.document) > MAX_CHARACTERS:
            raise BqError(f"{row.where} has {len(row.document):,} characters, and the limit is {MAX_CHARACTERS:,}")
    return corpus.documents()


def documents_to_evaluate(location: str, columns: Columns, limit: int | None) -> tuple[list[Document], int]:
    """The held-out rows that have a document and a summary, and the number of rows without."""
    rows = list(islice(Corpus.open(location, columns).held_out().documents(), limit))
    documents = [row for row in rows if row.text and row.summary]
    if not documents:
        raise BqError(f"{location} has no row with both a document and a summary")
    return documents, len(rows) - len(documents)


def _check_size(origin: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise BqError(f"{origin} is over the limit of {MAX_CHARACTERS:,} characters for one document")
