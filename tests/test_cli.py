import json
import os
import sys

import pytest

from bq import Summarizer, load_job
from bq.cli import main
from bq.data import synthetic
from bq.model.hardware import Hardware
from tests import toy

ROWS = list(synthetic.reports(12, seed=3))
SCRATCH = "model.init=scratch", "model.layers=1"


@pytest.fixture
def bq(monkeypatch, capsys, tmp_path):
    """Run a command in this process and a new folder. Returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    lines = [
        "Id,Text,Summary",
        *(f'r{n},"{row.document}","{row.summary}"' for n, row in enumerate(ROWS)),
        "r12,,Orphan",
    ]
    (tmp_path / "corpus.csv").write_text("\n".join(lines))

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["bq", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_init_writes_a_job_and_overwrites_none(bq):
    assert bq("init", "tickets", "--data", "my data: #1.csv")[0] == 0
    job = load_job("tickets.yaml")
    assert (job.name, job.data.path) == ("tickets", "my data: #1.csv")
    assert bq("init", "tickets") == (1, "", "bq: tickets.yaml already exists; choose another name\n")
    bq("init", "cnn-cpu")
    assert load_job("cnn-cpu.yaml").model.max_source_tokens == 256


def test_inspect_counts_rows_and_shows_each_objective(bq):
    result = json.loads(bq("inspect", "corpus.csv", *SCRATCH, "--document", "text", "--json")[1])
    assert (result["rows"], result["dropped"], result["resources"]["fits"]) == (12, 1, True)
    assert (result["example"]["document"], result["example"]["summary"]) == (ROWS[0].document, ROWS[0].summary)
    assert "<mask>" in result["example"]["objectives"]["mslm-noun"]
    assert "corpus.csv line 26: no document" in bq("inspect", "corpus.csv", *SCRATCH)[1]


def test_users_text_is_printed_as_text(bq, tmp_path):
    (tmp_path / "odd.jsonl").write_text(json.dumps({"text": "[/bold] :smile: \x1b[2J \ud800", "summary": "[red]x"}))
    code, output, _ = bq("inspect", "odd.jsonl", *SCRATCH)
    assert code == 0
    assert "[/bold] :smile:" in output
    assert "[red]x" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.path=missing.csv", "there is no file or folder at missing.csv"),
        ("data.summary=headline", "has no column named 'headline'"),
        ("data.path=empty.csv", "has no usable rows"),
        ("data.path=synthetic:2", "leaves no validation rows"),
        ("data.tagger=.", "holds no spaCy pipeline"),
        ("storage=s3://bucket/runs", "Could not connect to the endpoint"),
        ("storage=gs://bucket/runs", "nor of the form s3://BUCKET/PATH"),
    ],
)
def test_bad_input_gets_one_line_before_anything_starts(bq, tmp_path, override, message):
    (tmp_path / "empty.csv").write_text("text,summary\n")
    (tmp_path / "job.yaml").write_text("data: {path: corpus.csv}\nmodel: {init: scratch}")
    code, output, errors = bq("run", "job.yaml", override)
    assert (code, output, errors.count("\n")) == (1, "", 1)
    assert message in errors
    assert not (tmp_path / "runs").exists()


def test_summarize_gives_a_line_for_every_row_in_order(bq, models, tmp_path):
    assert bq("summarize", models["dadu"], "corpus.csv", "--output", "out.jsonl", "--max-tokens", 4)[0] == 0
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [record["id"] for record in records] == [f"r{n}" for n in range(13)]
    assert [record["finish_reason"] for record in records] == ["length"] * 12 + ["empty"]


def test_summarize_reads_a_text_file_and_standard_input(bq, models, tmp_path):
    (tmp_path / "note.txt").write_text(ROWS[0].document, encoding="utf-16")
    from_file = json.loads(bq("summarize", models["plain"], "note.txt")[1])
    piped = toy.bq("summarize", models["plain"], "-", input=ROWS[0].document)
    assert json.loads(piped.stdout) == from_file | {"id": "-"}
    assert from_file["summary"].endswith(".")


def test_summarize_does_not_overwrite_its_input(bq, models, tmp_path):
    before = (tmp_path / "corpus.csv").read_text()
    assert bq("summarize", models["plain"], "corpus.csv", "--output", "./corpus.csv")[0] == 1
    assert (tmp_path / "corpus.csv").read_text() == before


def test_summarize_writes_through_a_link_and_replaces_no_pipe(bq, models, tmp_path):
    (tmp_path / "link.jsonl").symlink_to("real.jsonl")
    bq("summarize", models["plain"], "corpus.csv", "--output", "link.jsonl")
    assert len((tmp_path / "real.jsonl").read_text().splitlines()) == 13
    os.mkfifo("pipe")
    assert "not a regular file" in bq("summarize", models["plain"], "corpus.csv", "--output", "pipe")[2]


def test_evaluate_equals_summarize_then_score(bq, models, tmp_path):
    (tmp_path / "corpus.csv").write_text((tmp_path / "corpus.csv").read_text().removesuffix("r12,,Orphan"))
    systems = json.loads(bq("evaluate", models["plain"], "corpus.csv", "--json")[1])["systems"]
    bq("summarize", models["plain"], "corpus.csv", "--output", "out.jsonl")
    scores = json.loads(bq("score", "out.jsonl", "corpus.csv", "--json")[1])
    assert scores.items() <= systems["plain"].items()
    assert list(systems) == ["plain", "lead-1", "lead-2", "lead-3", "oracle"]
    assert f"{scores['rouge2']['f1']:.2f}" in bq("score", "out.jsonl", "corpus.csv")[1]


def test_summarize_says_what_the_document_lacks_and_gives_a_rejected_document_its_row(bq, models, tmp_path):
    rows = ["A storm closed the usual route.", " ".join([ROWS[0].document] * 30)]
    (tmp_path / "rows.json").write_text(json.dumps([{"text": text} for text in rows]))
    code, output, errors = bq("summarize", models["plain"], "rows.json", "--long-documents", "reject")
    short, long = map(json.loads, output.splitlines())
    path, error = errors.splitlines()
    assert path == f"summarizing on {Hardware.choose()}"
    assert (code, error) == (1, "bq: 1 of 2 documents are longer than the model reads, and were rejected")
    assert long["finish_reason"] == "rejected"
    assert short["faithfulness"]["unsupported"]  # the toy always names a port or a number of days
    assert all(each["text"] in short["summary"] for each in short["faithfulness"]["unsupported"])


def test_summarize_resumes_many_documents_without_ray(bq, models, tmp_path, monkeypatch):
    arguments, calls, stream = ("summarize", models["plain"], "synthetic:600", "--max-tokens", 3), [], Summarizer.stream

    def failing_once(*given, **options):
        calls.append(1)
        if len(calls) == 2:
            raise OSError("lost")
        return stream(*given, **options)

    monkeypatch.setattr(Summarizer, "stream", failing_once)
    assert bq(*arguments, "--output", "out.jsonl")[0] == 1
    assert "2 of 3 parts to do" in bq(*arguments, "--output", "out.jsonl")[2]
    assert (tmp_path / "out.jsonl").read_text() == bq(*arguments)[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus.csv", "out.jsonl"]
