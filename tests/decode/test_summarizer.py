import json
import shutil
import subprocess
import sys

import pytest
import torch

import bq
from bq.data import synthetic
from bq.data.limits import MAX_CHARACTERS
from bq.data.packing import Packed
from bq.model.weights import build
from bq.train.checkpoints import Checkpoints, best_of

TEXTS = [row.document for row in synthetic.reports(24, seed=5)]


@pytest.fixture(scope="module")
def plain(models):
    return bq.Summarizer.load(models["plain"], "fp32", "cpu")


@pytest.mark.parametrize(
    ("method", "merge"), [("plain", None), ("dadu", None), ("dadu-thesis", "positional"), ("dadu-thesis", "lockstep")]
)
def test_a_document_gives_the_same_readable_text_alone_and_in_a_mixed_batch(models, method, merge):
    summarizer = bq.Summarizer.load(models[method], "fp32")
    texts = [*TEXTS, "Short.", " ".join(TEXTS)]
    together = summarizer(texts, merge=merge)
    assert together == [summarizer(text, merge=merge) for text in texts]
    references = [row.summary for row in synthetic.reports(24, seed=5)]
    assert bq.score([summary.text for summary in together[:24]], references)["rouge1"]["f1"] > 55


def test_a_new_process_gives_the_same_logits_and_text(models, plain):
    checkpoints = Checkpoints(models["plain"].with_name("plain-model"), "toy")
    trained = build(plain.card.architecture, checkpoints.read(best_of(checkpoints.history())["step"])).eval()
    script = """
import json, sys, bq
from bq.data.packing import Packed
summarizer = bq.Summarizer.load(sys.argv[1], "fp32", "cpu")
model, source = summarizer.models["model"], Packed.of([[0, 40, 50, 2]])
logits = model.head(model.decode(source, model.encode(source), source))
print(json.dumps([logits.tolist(), summarizer(sys.argv[2]).text]))
"""
    logits, text = json.loads(subprocess.check_output([sys.executable, "-c", script, models["plain"], TEXTS[0]]))
    source = Packed.of([[0, 40, 50, 2]])
    expected = trained.head(trained.decode(source, trained.encode(source), source))
    assert torch.allclose(torch.tensor(logits), expected, atol=1e-4)
    assert text == plain(TEXTS[0]).text


@pytest.mark.parametrize("tokens", [509, 510, 511, 515, 50_000])
def test_tokens_read_and_dropped_are_reported(plain, tokens):
    cut, split = (plain("The" + " report" * (tokens - 1), long_documents=policy) for policy in ("truncate", "auto"))
    assert (cut.tokens_read, cut.tokens_dropped, cut.parts) == (min(tokens, 510), max(0, tokens - 510), 1)
    assert (split.tokens_read, split.tokens_dropped, split.parts) == (tokens, 0, -(-tokens // 510))
    assert cut.text
    assert split.text


def test_summarizing_loads_neither_a_compiler_nor_ray(models):
    script = "import sys, bq; bq.Summarizer.load(sys.argv[1], device='cpu')(sys.argv[2:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, models["dadu"], *TEXTS], text=True).split()
    assert not {"torch._dynamo", "ray"} & set(loaded)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_loaded_model_no_longer_needs_its_file(models, tmp_path, precision):
    copy = shutil.copytree(models["plain"], tmp_path / "copy")
    summarizer, file = bq.Summarizer.load(copy, precision, "cpu"), copy / "model.safetensors"
    before = summarizer(TEXTS)
    with file.open("r+b") as content:
        content.write(bytes(file.stat().st_size))
    assert summarizer(TEXTS) == before


def test_finish_reasons(plain):
    assert plain(TEXTS[0]).finish_reason == "stop"
    cut = plain(TEXTS[0], max_tokens=3)  # below the model's own minimum
    assert (cut.finish_reason, len(cut.text.split())) == ("length", 3)
    assert [summary.finish_reason for summary in plain(["", TEXTS[0], " \n"])] == ["empty", "stop", "empty"]
    assert plain([]) == []


def test_a_minimum_above_the_models_maximum_is_reached(plain):
    assert len(plain(TEXTS[0], min_tokens=40).text.split()) > 25


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_lower_precision_writes_nearly_the_same(models, plain, precision):
    rounded = bq.Summarizer.load(models["plain"], precision, "cpu")(TEXTS)
    assert bq.score(list(map(str, rounded)), list(map(str, plain(TEXTS))))["rouge1"]["f1"] > 90


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([None], {}, "must be a string, not NoneType"),
        (["x" * (MAX_CHARACTERS + 1)], {}, "the limit is 2,000,000"),
        (["x"], {"beams": 0}, "beams: Input should be greater"),
        (["x"], {"beam": 2}, "did you mean `beams`"),
        (["x"], {"min_tokens": 9, "max_tokens": 3}, "min_tokens 9 is above max_tokens 3"),
        (["x"], {"max_tokens": 10**6}, "writes at most"),
        (["x"], {"merge": "positional"}, "needs a dadu-thesis model"),
    ],
    ids=range(7),
)
def test_bad_requests_name_their_cause(plain, texts, options, message):
    with pytest.raises(bq.BqError, match=message):
        plain(texts, **options)


def test_a_damaged_or_wrong_folder_is_named(models, tmp_path):
    with pytest.raises(bq.BqError, match="is not a bq run folder"):
        bq.Summarizer.load(tmp_path)
    copy = shutil.copytree(models["dadu"], tmp_path / "copy")
    (copy / "verb.safetensors").write_bytes(b"half")
    with pytest.raises(bq.BqError, match=r"verb\.safetensors is missing or damaged"):
        bq.Summarizer.load(copy)
