import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bq import BqError
from bq.data.columns import Columns
from bq.data.corpus import Corpus

PAIRS = [
    ('The café said "no", twice;\nthen it closed.', "Café closed \u2013 for good"),
    ("null", "N/A"),
    ("007", "1.50"),
]


def read(path, **columns):
    return [(row.text, row.summary) for row in Corpus.open(path, Columns(**columns)).documents()]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("above", [[], [["Summary"], [], ["Exported, by month", ""]]], ids=["plain", "title"])
def test_csv_as_people_save_it(tmp_path, encoding, separator, above):
    rows = [*above, [" TEXT", "Summary "], PAIRS[0], [], ["", ""], *PAIRS[1:]]
    (tmp_path / "c.CSV").write_bytes(as_csv(rows, delimiter=separator).encode(encoding))
    assert read(tmp_path / "c.CSV") == PAIRS


cells = st.text(st.sampled_from(list('ab ,;"\n\t|é東🙂\\')), min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=8))
def test_every_format_returns_what_was_written(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("formats")
    records = [{"article": document, "highlights": summary} for document, summary in pairs]
    (folder / "c.csv").write_bytes(as_csv([records[0], *pairs]).encode())
    (folder / "c.jsonl").write_bytes("\n".join(json.dumps(record, ensure_ascii=False) for record in records).encode())
    pq.write_table(pa.Table.from_pylist(records), folder / "c.parquet")
    assert [read(path) for path in folder.iterdir()] == [pairs] * 3


def test_json_numbers_stay_as_written_and_fields_may_be_missing(tmp_path):
    (tmp_path / "c.jsonl").write_text('{"text": "a"}\n\n{"text": 1.50, "summary": 7}\n{"text": NaN, "summary": "b"}')
    assert read(tmp_path / "c.jsonl") == [("a", ""), ("1.50", "7"), ("", "b")]


def test_stories(tmp_path):
    (tmp_path / "test-1.story").write_text("One.\n\nTwo.\n\n@highlight\n\nFirst\n\n@highlight\n\nSecond\n")
    (tmp_path / "b.story").write_text("\n@highlight\n\nOnly this")
    documents = list(Corpus.open(tmp_path, Columns()).documents())
    assert documents == [("b", "", "Only this"), ("test-1", "One. Two.", "First\nSecond")]


def test_files_are_assigned_to_splits_by_name(tmp_path):
    for name in ("Train-00000-of-00002.csv", "train/more.csv", "news.dev.csv", "3.0/test.csv", ".cache/x.csv", "a.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    files = Corpus.open(tmp_path, Columns()).files
    assert {split: len(paths) for split, paths in files.items()} == {"train": 2, "validation": 1, "test": 1}
    (tmp_path / "latest.csv").touch()
    with pytest.raises(BqError, match=r"latest\.csv is not; rename or move"):
        Corpus.open(tmp_path, Columns())


def test_a_named_column_settles_the_other(tmp_path):
    (tmp_path / "c.csv").write_text("text,ctext\nshort,long")
    assert read(tmp_path / "c.csv", summary="text") == [("long", "short")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "text,body,summary\none,two,x", r"several columns .* 'text' \('one'\), 'body' \('two'\)"),
        ("c.csv", "a;b\n1;2", r"no column with a usual name for the document.* 'a' \('1'\), 'b'"),
        ("c.csv", "text,summary\nfine,row\none, two,three", "line 3 has 3 cells and the header 2"),
        ("c.csv", 'text,summary\n"open,x\nmore,y', "line 2 has a misplaced or unclosed quote"),
        ("c.csv", "text,text,summary\na,b,c", "2 columns named 'text'"),
        ("c.jsonl", '{"text": "a", "summary": "b"}\n{"text": ', "line 2 is not one JSON object"),
        ("c.jsonl", '[{"text": "a"}]', "line 1 is not one JSON object"),
        ("c.jsonl", '{"text": ["a"], "summary": "b"}', "'text' holds list values"),
        ("c.parquet", "text,summary", "not a readable Parquet file"),
        ("c.docx", "", "not in a format that bq reads"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(BqError, match=message):
        read(tmp_path / name)
