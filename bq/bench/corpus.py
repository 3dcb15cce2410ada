"""The rows that a benchmark works on."""

import json
from collections.abc import Iterable, Mapping
from itertools import cycle, islice
from pathlib import Path

from bq.data import synthetic
from bq.data.columns import Columns
from bq.data.corpus import Corpus, Document
from bq.errors import BqError

REPORTS_IN_A_DOCUMENT, SUMMARIES_IN_A_SUMMARY = 6, 3


def sample(data: str | None, columns: Columns, count: int) -> list[Document]:
    """A corpus's first rows, repeated if there are too few. Without one, synthetic reports as long as short news."""
    if data is None:
        reports = list(synthetic.reports(count * REPORTS_IN_A_DOCUMENT, seed=0))
        groups = (reports[start::count] for start in range(count))
        return [
            Document(
                str(row),
                " ".join(report.document for report in group),
                "\n".join(report.summary for report in group[:SUMMARIES_IN_A_SUMMARY]),
            )
            for row, group in enumerate(groups)
        ]
    rows = Corpus.open(data, columns).documents()
    whole = list(islice((row for row in rows if row.text and (row.summary or "summary" not in columns.needed)), count))
    if not whole:
        raise BqError(f"{data} has no usable rows")
    return list(islice(cycle(whole), count))


def write_splits(folder: Path, splits: Mapping[str, Iterable[Document]]) -> Path:
    folder.mkdir()
    for split, rows in splits.items():
        with (folder / f"{split}.jsonl").open("w") as file:
            file.writelines(json.dumps({"document": row.text, "summary": row.summary}) + "\n" for row in rows)
    return folder


def with_held_out(rows: Iterable[Document]) -> dict[str, Iterable[Document]]:
    """Every one of `rows` is for training. A job needs the other splits too, so each gets a synthetic row."""
    validation, test = sample(None, Columns(), 2)
    return {"train": rows, "validation": [validation], "test": [test]}
