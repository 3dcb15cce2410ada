"""Runs on three nodes that share only S3, and what they survive."""

import json
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress

import psutil
import pytest
import yaml
from torch.testing import assert_close

from bq import Summarizer
from bq.data import synthetic
from bq.model.weights import read_weights
from bq.storage import copy, link_folder, listing, read_manifest
from tests import s3, toy
from tests.cluster.nodes import kill, three_nodes
from tests.cluster.processes import on_private_disk
from tests.model import reference

pytestmark = pytest.mark.ray

# Two workers with ZeRO-1, masks and dropout, and a checkpoint every half second.
PRETRAIN = (
    *("pretrain", "job.yaml", "pretrain.max_steps=300", "pretrain.batch_size=2", "model.dropout=0.1"),
    *("scale.workers=2", "scale.checkpoint_minutes=0.008"),
)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, s3_server, tagger):
    folder = tmp_path_factory.mktemp("nodes")
    (folder / "job.yaml").write_text(yaml.safe_dump(toy.JOB | {"data": toy.JOB["data"] | {"tagger": str(tagger)}}))
    with three_nodes(folder, s3_server) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def unbroken(nodes, s3_server):
    bucket = s3_server.new_bucket()
    result = toy.bq(*PRETRAIN, f"storage={bucket}", **nodes.options)
    assert result.returncode == 0, result.stderr
    return bucket / "toy"


def test_three_views_train_at_once_on_two_workers_each_from_the_drivers_own_disk(
    nodes, bucket, s3_server, tmp_path, tagger, vocabulary
):
    source, disk = tmp_path / "source", tmp_path / "disk"
    reference.masked_lm(vocab_size=vocabulary.first_placeholder, max_position_embeddings=514).save_pretrained(source)
    vocabulary.save(source)
    shutil.copytree(tagger, source / "tagger")
    rows = ({"document": row.document, "summary": row.summary} for row in synthetic.reports(200, 0))
    (source / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    job = {
        "name": "views",
        "storage": str(bucket),
        "data": {"path": str(disk / "rows.jsonl"), "tagger": str(disk / "tagger")},
        "model": {"init": str(disk)},
        "pretrain": {"objective": "none"},
        "finetune": {"methods": ["dadu"], "max_steps": 4, "view_steps": 100},
        "evaluate": {"curve_rows": 2},
        "scale": {"workers": 2},
    }
    (tmp_path / "views.yaml").write_text(yaml.safe_dump(job))
    at_once = []

    def watch(method, path, port):
        if method == "PUT" and path.endswith("/exp_avg.safetensors"):
            at_once.append(Counter(worker.ppid() for worker in nodes.training_workers()))

    s3_server.hook = watch
    result = toy.bq("run", tmp_path / "views.yaml", prefix=on_private_disk(disk, content=source), **nodes.options)
    assert result.returncode == 0, result.stderr
    assert [2, 2, 2] in [list(per_node.values()) for per_node in at_once]
    events = re.findall(r"^dadu-(?:noun|verb|rest): (CPU|step 100/)", result.stderr, re.MULTILINE)
    assert events == ["CPU"] * 3 + ["step 100/"] * 3
    assert len(Summarizer.load(str(bucket / "views")).card.curve) == 1
    assert [name for name in listing(bucket) if s3.SECRET.encode() in (bucket / name).read_bytes()] == []


def test_storage_on_the_drivers_own_disk_is_refused_before_any_work(nodes, tmp_path):
    prefix = on_private_disk(tmp_path / "disk")
    result = toy.bq("run", "job.yaml", f"storage={tmp_path / 'disk'}", prefix=prefix, **nodes.options)
    assert result.returncode == 1
    assert re.fullmatch(r"bq: the node \S+ cannot use .* use s3://BUCKET/PATH, .*", result.stderr.splitlines()[-1])
    assert "prepare:" not in result.stderr


def test_a_request_that_fits_the_total_but_no_node_is_refused(nodes, bucket, unbroken):
    link_folder(unbroken, bucket / "toy")
    result = toy.bq("pretrain", "job.yaml", f"storage={bucket}", "scale.micro_batch_tokens=2000000", **nodes.options)
    assert re.search(r"bq: a worker needs about 7.0 GiB and no node has over 4.\d", result.stderr), result.stderr


class Saboteur:
    """Strikes twice: while a checkpoint is half written, and between two checkpoints in the middle of an epoch."""

    def __init__(self, strike):
        self.strike, self.commits, self.halfway, self.between = strike, [], None, None

    def __call__(self, method, path, port):
        if method != "PUT" or not (found := re.search(r"/step-(\d+)/(exp_avg.safetensors|bq.json)", path)):
            return None
        if found[2] == "bq.json":
            self.commits.append(int(found[1]))
            if len(self.commits) == 3:
                self.between = self.commits[-1]
                threading.Timer(0.2, self.strike, (port, False)).start()
        elif self.commits and not self.halfway:
            self.halfway = self.commits[-1]
            self.strike(port, True)
            return 400, "IncompleteBody"
        return None


@pytest.mark.parametrize(
    "victim", ["worker", *(pytest.param(each, marks=pytest.mark.slow) for each in ("driver", "node"))]
)
def test_kill_9_mid_checkpoint_and_mid_epoch_changes_no_weight(nodes, bucket, s3_server, unbroken, victim):
    for name in ("data", "bq.json"):
        copy(unbroken / name, bucket / "toy" / name)
    drivers, said = [], ""

    def strike(port, writing):
        def writes(worker):
            with suppress(psutil.Error):
                return any(each.laddr.port == port for each in worker.net_connections())

        worker = max(nodes.training_workers(), key=lambda worker: bool(writes(worker)) == writing)
        if victim == "node":
            nodes.lose_node_of(worker)
            threading.Thread(target=nodes.add).start()
        else:
            kill([worker if victim == "worker" else drivers[-1]])
        # An orphan's upload may outlast its driver, and this one must not.
        assert victim != "driver" or drivers[-1].wait() == -9

    s3_server.hook = saboteur = Saboteur(strike)
    for _ in range(3 if victim == "driver" else 1):
        command = sys.executable, "-m", "bq", *PRETRAIN, f"storage={bucket}"
        drivers.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **nodes.options))
        said += drivers[-1].communicate(timeout=600)[1]
    assert drivers[-1].returncode == 0, said
    first, second = map(int, re.findall(r"resuming from step (\d+)", said))
    assert 0 < saboteur.halfway == first < saboteur.between <= second < 300
    ours, theirs = (root / "models" / "pretrained" for root in (bucket / "toy", unbroken))
    assert_close(*(read_weights(model / "model.safetensors") for model in (ours, theirs)), atol=0, rtol=0)
    assert read_manifest(ours)["training"]["model"]["best_step"] == 300


@pytest.mark.slow
def test_one_failed_view_keeps_the_other_twos_work(nodes, bucket, s3_server, unbroken):
    link_folder(unbroken, bucket / "toy")
    arguments = "finetune", "job.yaml", f"storage={bucket}", "pretrain.objective=none", "finetune.methods=dadu"
    s3_server.hook = lambda method, path, port: method == "PUT" and "dadu-verb-" in path and (403, "AccessDenied")
    failed = toy.bq(*arguments, "evaluate.curve_rows=0", **nodes.options)
    assert re.match(r"bq: cannot write .*dadu-verb.*access is denied", failed.stderr.splitlines()[-1]), failed.stderr
    s3_server.hook = None
    again = toy.bq(*arguments, "evaluate.curve_rows=0", "scale.workers=1", **nodes.options)
    assert again.returncode == 0, again.stderr
    assert set(re.findall(r"^dadu-(\w+): step", again.stderr, re.MULTILINE)) == {"verb"}


def test_prepare_resumes_with_the_shards_that_are_missing(nodes, bucket, s3_server):
    arguments = "prepare", "job.yaml", f"storage={bucket}"
    s3_server.hook = lambda method, path, port: method == "PUT" and "/examples/test-" in path and (403, "AccessDenied")
    assert "access is denied" in toy.bq(*arguments, **nodes.options).stderr.splitlines()[-1]
    s3_server.hook, done = None, len(listing(bucket / "toy" / "data" / "examples"))
    assert f"tokenizing {3 - done} of 3 shards" in toy.bq(*arguments, **nodes.options).stderr
    assert read_manifest(bucket / "toy" / "data")["rows"] == 400


def test_bulk_summarize_runs_on_ray_data_and_resumes(nodes, bucket, s3_server, models):
    output = bucket / "summaries.jsonl"
    arguments = "summarize", models["plain"], "synthetic:1100", "--output", output, "--precision", "fp32"
    s3_server.hook = lambda method, path, port: (
        method == "PUT" and "/summaries/000004" in path and (403, "AccessDenied")
    )
    assert "access is denied" in toy.bq(*arguments, **nodes.options).stderr.splitlines()[-1]
    s3_server.hook = None
    assert re.search(r"summarize: [1-4] of 5 parts to do", toy.bq(*arguments, **nodes.options).stderr)
    texts = [row.document for row in synthetic.reports(1100, 0)]
    expected = [summary.text for summary in Summarizer.load(models["plain"], "fp32", "cpu")(texts)]
    assert [json.loads(line)["summary"] for line in output.read_bytes().splitlines()] == expected
    assert list(listing(bucket)) == ["summaries.jsonl"]


@pytest.mark.slow
def test_a_sweep_runs_on_s3(nodes, bucket, unbroken):
    link_folder(unbroken, bucket / "toy")
    space = "finetune.methods=plain", "pretrain.objective=none", "sweep.space.finetune.max_steps=4,60"
    result = toy.bq("sweep", "job.yaml", f"storage={bucket}", *space, "evaluate.curve_rows=2", **nodes.options)
    assert "The best on validation ROUGE-2 is max_steps=" in result.stdout, result.stderr
    assert Summarizer.load(str(bucket / "toy" / "sweep" / "best.yaml")).card.system == "plain"
    assert (bucket / "toy" / "sweep" / "leaderboard.html").is_file()


def test_auto_goes_on_with_fewer_workers_when_a_node_stays_lost(nodes, bucket, s3_server, unbroken):
    for name in ("data", "bq.json"):
        copy(unbroken / name, bucket / "toy" / name)
    workers = []

    def count_and_strike(method, path, port):
        if method == "PUT" and re.search(r"/step-\d+/exp_avg.safetensors", path):
            workers.append(len(nodes.training_workers()))
            if len(workers) == 2:
                nodes.lose_node_of(nodes.training_workers()[0])

    s3_server.hook = count_and_strike
    overrides = "scale.workers=auto", "pretrain.batch_size=3", "pretrain.max_steps=100", f"storage={bucket}"
    result = toy.bq(*PRETRAIN, *overrides, **nodes.options)
    nodes.add()
    assert result.returncode == 0, result.stderr
    assert (workers[0], workers[-1]) == (3, 2)
    assert "resuming from step" in result.stderr
