"""One real sweep, which is killed midway, interrupted, and then finished, while Prometheus watches."""

import json
import re
import shutil
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import yaml

import bq
from tests import toy
from tests.cluster.processes import process_options, survivors
from tests.cluster.serving.server import TEXTS, eventually, serving, started

pytestmark = pytest.mark.ray

DASHBOARDS = Path(__file__).parents[2] / "dashboards"
BQ = sys.executable, "-m", "bq"
# A rate that learns, one that diverges, and two that ASHA should stop. Trials start in pairs with one objective.
SWEEP = {
    "space": {"pretrain.objective": ["mlm", "mslm-noun"], "finetune.learning_rate": [0.01, 1e30, 1e-6, 1e-7]},
    "asha": True,
}
QUICK_METRICS = {"RAY_metrics_report_interval_ms": "500"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """The shipped scrape file, with other ports and a shorter interval."""
    folder, ports = tmp_path_factory.mktemp("prometheus"), {port: free_port() for port in (8080, 8000, 9090)}
    text = re.sub(r"(?<=:)80\d0", lambda port: str(ports[int(port[0])]), (DASHBOARDS / "prometheus.yml").read_text())
    (folder / "prometheus.yml").write_text(text.replace("5s", "2s"))
    (folder / "ray_token").write_text("7" * 64 + "\n")
    (folder / "api_key").write_text("key\n")
    with ExitStack() as stack:
        if shutil.which("prometheus"):
            command = "prometheus", "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{ports[9090]}"
            stack.enter_context(started(command, process_options(folder)))
        yield SimpleNamespace(folder=folder, ports=ports, since=time.time())


@pytest.fixture(scope="module")
def swept(tmp_path_factory, tagger, prometheus):
    folder = tmp_path_factory.mktemp("sweep")
    finetune = toy.JOB["finetune"] | {"methods": ["plain"], "max_steps": 200}
    job = toy.JOB | {"data": toy.JOB["data"] | {"tagger": str(tagger)}, "finetune": finetune, "sweep": SWEEP}
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    watched = {
        "RAY_AUTH_TOKEN_PATH": str(prometheus.folder / "ray_token"),
        "BQ_METRICS_PORT": str(prometheus.ports[8080]),
    }
    options, root, outputs = process_options(folder, **watched, **QUICK_METRICS), folder / "runs" / "toy", []
    for ending, moment in ((signal.SIGKILL, ": finished"), (signal.SIGINT, r"(?s)started.*(finished|stopped)")):
        with started([*BQ, "sweep", "job.yaml"], options) as sweep:
            sweep.wait_for(moment)
            sweep.process.send_signal(ending)
            assert sweep.process.wait(120) != 0
            eventually(lambda: not survivors(options))
            outputs.append(sweep.output())
    result = toy.bq("sweep", "job.yaml", **options)
    assert result.returncode == 0, result.stderr
    board = json.loads((root / "sweep" / "leaderboard.json").read_text())
    return SimpleNamespace(root=root, options=options, outputs=[*outputs, result.stderr], result=result, board=board)


def test_no_concluded_trial_is_repeated(swept):
    concluded = set()
    for output in swept.outputs:
        assert concluded.isdisjoint(re.findall(r"(\S+): started", output))
        concluded |= set(re.findall(r"(\S+): (?:finished|stopped)", output))
        assert "Traceback" not in output
    assert len(concluded) == 6
    assert survivors(swept.options) == []


def test_data_is_prepared_once_and_each_objective_pretrains_once(swept):
    assert "".join(swept.outputs).count("prepare: tagging") == 1
    pretrained = list(swept.root.glob("sweep/trials/*/models/pretrained/model.safetensors"))
    assert (len(pretrained), len({file.stat().st_ino for file in pretrained})) == (8, 2)
    assert len(list(swept.root.glob("tensorboard/*/pretrain"))) == 2


def test_asha_stops_poor_trials_and_a_failure_ends_no_other(swept):
    statuses = {}
    for row in swept.board["rows"]:
        statuses.setdefault(row["settings"]["finetune.learning_rate"], []).append(row["status"].split()[0])
    assert statuses[1e30] == ["failed"] * 2
    assert "stopped" in statuses[1e-6] + statuses[1e-7]
    assert swept.board["best"].endswith("learning_rate=0.01")
    assert "failed: plain: the loss is not finite" in swept.result.stdout


def test_only_the_winner_is_scored_on_the_test_split(swept):
    (report,) = swept.root.glob("sweep/trials/*/report.html")
    assert [report.parent.name] == swept.board["rows"][0]["trials"]
    assert list(swept.root.glob("sweep/trials/*/predictions/plain.jsonl")) == [
        report.parent / "predictions/plain.jsonl"
    ]
    curve = json.loads(report.with_suffix(".json").read_text())["systems"]["plain"]["curve"]
    assert [point["step"] for point in curve] == [50, 100, 150, 200]


def test_the_best_job_is_a_finished_run(swept, capsys):
    report = bq.run(swept.root / "sweep" / "best.yaml")
    assert report["systems"]["plain"]["rouge2"]["f1"] == swept.board["test"][0]["scores"]["rouge2"]["mean"]
    assert "Ray" not in capsys.readouterr().err


def test_tensorboard_has_losses_scores_samples_and_settings(swept, tmp_path):
    with started([*BQ, "dashboard", swept.root / "sweep", "--port", 0], process_options(tmp_path)) as board:
        url, winner = board.wait_for(r"http://127\.0\.0\.1:\d+")[0], swept.board["rows"][0]["trials"][0]

        def tags(plugin):
            runs = requests.get(f"{url}/data/plugin/{plugin}/tags").json()
            return {tag for own in runs.values() for tag in own} if f"{winner}/plain-rouge" in runs else set()

        expected = {"loss/mlm", "loss/mslm-noun", "loss/seq2seq", "validation/loss", "validation/rouge2"}
        expected |= {f"train/{name}" for name in ("learning_rate", "gradient_norm", "tokens_per_second")}
        eventually(lambda: tags("scalars") >= expected | {"result_test/rouge2"}, 30)
        assert "samples/1/text_summary" in tags("text")
        columns = requests.post(f"{url}/data/plugin/hparams/experiment", json={"experimentName": ""}).json()
        assert {column["name"] for column in columns["hparamInfos"]} == {"system", *SWEEP["space"]}


def test_every_grafana_query_returns_data(swept, prometheus, tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("needs prometheus")

    def has_data(query):
        query = re.sub(r"\$\w+", ".+", query.replace("$__rate_interval", "20s"))
        query = re.sub(r"label_values\((\w+), (\w+)\)", r'\1{\2!=""}', query)
        span = {"query": query, "start": prometheus.since, "end": time.time(), "step": 2}
        answer = requests.get(f"http://127.0.0.1:{prometheus.ports[9090]}/api/v1/query_range", span).json()
        return any(value != "NaN" for series in answer["data"]["result"] for _, value in series["values"])

    boards = [json.loads(file.read_text()) for file in DASHBOARDS.glob("grafana/*.json")]
    queries = [target["expr"] for board in boards for panel in board["panels"] for target in panel["targets"]]
    queries += [variable["query"] for board in boards for variable in board["templating"]["list"]]
    best = swept.root / "sweep" / "best.yaml"
    with (
        serving(tmp_path, best, "--port", prometheus.ports[8000], BQ_API_KEY="key") as server,
        suppress(AssertionError),
    ):
        eventually(lambda: server.post(texts=[TEXTS[0], " ".join(TEXTS)]).ok and all(map(has_data, queries)), 30)
    assert len(boards) == 3
    assert [query for query in queries if not has_data(query)] == []


def test_the_dashboards_use_the_provisioned_source():
    (source,) = yaml.safe_load((DASHBOARDS / "provisioning/datasources/prometheus.yml").read_text())["datasources"]
    panels = [panel for file in DASHBOARDS.glob("grafana/*.json") for panel in json.loads(file.read_text())["panels"]]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}
