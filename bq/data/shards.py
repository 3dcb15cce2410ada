"""Prepared data on disk: Parquet shards of the text, and of the examples made from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bq.data.corpus import SPLITS, Document, Split
from bq.data.examples import Example, ExampleEncoder
from bq.data.selection import Selection
from bq.data.vocabulary import encodable

SHARD_ROWS = 2048
TEXT, EXAMPLES = "text", "examples"
EXAMPLE_SCHEMA = pa.schema(
    {
        "source": pa.large_list(pa.int32()),
        "target": pa.large_list(pa.int32()),
        "classes": pa.large_list(pa.uint8()),
        "source_dropped": pa.int32(),
        "target_dropped": pa.int32(),
    }
)


def write_text_shards(selection: Selection, folder: Path) -> list[str]:
    """Write the kept rows in order, and return the shards' names."""
    names: list[str] = []
    waiting: dict[Split, list[Document]] = {split: [] for split in SPLITS}
    (folder / TEXT).mkdir(parents=True)

    def flush(split: Split) -> None:
        names.append(f"{split}-{len(names):06d}.parquet")
        rows = [dict(zip(Document._fields, map(encodable, document), strict=True)) for document in waiting[split]]
        pq.write_table(pa.Table.from_pylist(rows), folder / TEXT / names[-1])
        waiting[split].clear()

    for split, document in selection.documents():
        waiting[split].append(document)
        if len(waiting[split]) == SHARD_ROWS:
            flush(split)
    for split in SPLITS:
        if waiting[split]:
            flush(split)
    return names


def encode_shard(folder: Path, name: str, encode: ExampleEncoder) -> None:
    text = pq.read_table(folder / TEXT / name).to_pydict()
    rows = [
        dict(zip(EXAMPLE_SCHEMA.names, (*example, *dropped), strict=True))
        for example, *dropped in encode(text["text"], text["summary"])
    ]
    (folder / EXAMPLES).mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, EXAMPLE_SCHEMA), folder / EXAMPLES / name)


def _shards(folder: Path, split: Split) -> list[Path]:
    return sorted(folder.glob(f"{split}-*.parquet"))


def read_documents(folder: Path, split: Split, limit: int | None = None) -> list[Document]:
    documents: list[Document] = []
    for shard in _shards(folder / TEXT, split):
        documents += [Document(**row) for row in pq.read_table(shard).to_pylist()]
        if limit and len(documents) >= limit:
            break
    return documents[:limit]


class Examples(Sequence[Example]):
    """One split's examples, as views into three flat arrays."""

    def __init__(self, folder: Path, split: Split) -> None:
        self._table = pa.concat_tables(map(pq.read_table, _shards(folder / EXAMPLES, split))).combine_chunks()
        columns = [self._table[name].chunk(0) for name in Example._fields]
        self._columns = [(column.values.to_numpy(), column.offsets.to_numpy()) for column in columns]

    def __len__(self) -> int:
        return len(self._table)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        rows = range(len(self))[index]
        if isinstance(rows, range):
            return [self[row] for row in rows]
        return Example(*(values[offsets[rows] : offsets[rows + 1]] for values, offsets in self._columns))

    def statistics(self) -> dict[str, Any]:
        """Token lengths after cutting, and how much was cut, for the source and the target."""
        return {
            name: describe(np.diff(offsets)) | _cuts(self._table[f"{name}_dropped"].to_numpy())
            for name, (_, offsets) in zip(("source", "target"), self._columns, strict=False)
        }


def describe(lengths: NDArray[np.integer]) -> dict[str, Any]:
    percentiles = {"p5": 5, "median": 50, "p99": 99, "max": 100}
    return {"mean": round(float(lengths.mean()), 1)} | {
        name: int(np.percentile(lengths, rank, method="nearest")) for name, rank in percentiles.items()
    }


def _cuts(dropped: NDArray[np.integer]) -> dict[str, int]:
    return {"cut_rows": int(np.count_nonzero(dropped)), "cut_tokens": int(dropped.sum())}
