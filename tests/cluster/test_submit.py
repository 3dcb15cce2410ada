"""`ray start --head` and `ray job submit`, as the README has them, with storage on S3."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests
import yaml

from bq.storage import children, listing
from bq.train.checkpoints import Checkpoints
from tests import s3, toy
from tests.cluster.nodes import cluster_options
from tests.cluster.serving.server import eventually, serving

pytestmark = pytest.mark.ray

ROOT = Path(__file__).parents[2]
SUBMIT = re.search(r"^ray job submit [^#\n]*", (ROOT / "README.md").read_text(), re.MULTILINE)[0].strip()
SHORT = "data.path=synthetic:400 pretrain.max_steps=5 finetune.max_steps=20 evaluate.curve_rows=2"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def head(folder, s3_server, gcs, *arguments, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with cluster_options(folder, s3_server, PATH=path, **variables) as options:
        dashboard, client = [port for port in free_ports(3) if port != gcs][:2]
        ports = f"--port={gcs}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={client}"
        command = "ray", "start", "--head", *ports, "--dashboard-agent-listen-port=0", f"--object-store-memory={2**27}"
        with (folder / "head.log").open("w") as log:
            subprocess.run([*command, *arguments], stdout=log, stderr=log, check=True, **options)
        options["env"] |= {"RAY_ADDRESS": f"127.0.0.1:{gcs}", "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}"}
        yield options


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3_server, tagger):
    """A function that submits the README's line with more overrides, the options of a client, and the bucket."""
    folder, bucket = tmp_path_factory.mktemp("submit"), s3_server.new_bucket()
    for name in ("bq", "jobs"):
        shutil.copytree(ROOT / name, folder / "checkout" / name, symlinks=True, ignore=lambda *_: ["__pycache__"])
    with head(folder, s3_server, *free_ports(1), "--num-cpus=2", BQ_STORAGE=str(bucket)) as options:
        options = options | {"cwd": folder / "checkout"}

        def submit(overrides):
            command = [*shlex.split(f"{SUBMIT} {overrides}"), f"data.tagger={tagger}"]
            return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)

        yield submit, options, bucket


def test_the_demo_runs_as_a_job_and_its_result_is_served_from_s3(cluster, s3_server, monkeypatch, tmp_path):
    submit, _, bucket = cluster
    job = submit(SHORT)
    log = job.communicate(timeout=900)[0]
    assert job.returncode == 0, log
    own = log[log.index("data: 400 rows kept") : log.index("bq summarize s3://")]
    assert not re.search(r"[\x1b\r]|Traceback|INFO|WARNING|pid=", own), own
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    assert [name for name in listing(bucket) if s3.SECRET.encode() in (bucket / name).read_bytes()] == []
    assert s3.SECRET not in log
    sample = json.loads((bucket / "demo" / "report.json").read_bytes())["samples"][0]
    with serving(tmp_path, bucket / "demo", **s3.environment(s3_server.url)) as server:
        text = (bucket / "demo" / "example.txt").read_bytes().decode()
        assert server.post(text=text).json()["summary"] == sample["summaries"]["dadu"]


def test_the_jobs_api_needs_the_token(cluster):
    assert requests.get(f"{cluster[1]['env']['RAY_API_SERVER_ADDRESS']}/api/jobs/").status_code == 401


def test_a_job_that_fails_gives_the_cause_and_a_status_other_than_zero(cluster):
    job = cluster[0]("data.path=missing.csv")
    assert "bq: there is no file or folder at missing.csv" in job.communicate(timeout=120)[0]
    assert job.returncode == 1


def test_ray_job_stop_saves_a_checkpoint(cluster, s3_server, monkeypatch):
    submit, options, bucket = cluster
    job, log = submit("name=stopped data.path=synthetic:2000 pretrain.batch_size=1 pretrain.epochs=9"), ""
    while "pretrain: CPU" not in log:
        line = job.stdout.readline()
        assert line, log
        log += line
    subprocess.run(["ray", "job", "stop", re.search(r"raysubmit_\w+", log)[0]], check=True, **options)
    job.communicate(timeout=120)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    (folder,) = children(bucket / "stopped" / "checkpoints", "pretrain-")
    assert Checkpoints(folder, "").latest().step % 1000
    eventually(lambda: not (bucket / "stopped" / ".lock").is_file(), 10)


def test_a_run_that_waits_for_nodes_can_be_interrupted(cluster, tagger):
    options = cluster[1] | {
        "env": cluster[1]["env"] | {"BQ_NODE_TYPES": "{gpu: {max_workers: 2, resources: {GPU: 1}}}"}
    }
    options["env"]["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = "5"
    overrides = "name=waiting", "data.path=synthetic:100", f"data.tagger={tagger}"
    command = sys.executable, "-m", "bq", "pretrain", "jobs/demo.yaml", *overrides
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as run:
        assert any("2 GPUs are needed and 0 are up" in line for line in run.stderr)
        assert any("still waiting for 2 worker(s)" in line for line in run.stderr)
        run.terminate()
        assert "Traceback" not in run.communicate(timeout=90)[1]
    assert run.returncode == 130


def test_an_autoscaling_cluster_waits_for_its_nodes_and_says_so(tmp_path, s3_server, bucket, tagger):
    """Ray's autoscaler, with its provider that launches nodes on this machine."""
    config = {
        "cluster_name": "toy",
        "max_workers": 2,
        "provider": {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True},
        "head_node_type": "ray.head.default",  # as the provider names it, or it would launch heads without end
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": {"CPU": 1, "object_store_memory": 2**27}, "node_config": {}, "max_workers": 2},
        },
    }
    commands = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
    config |= {f"{name}_commands": [] for name in commands} | {
        "file_mounts": {},
        "cluster_synced_files": [],
        "auth": {},
    }
    config |= {"idle_timeout_minutes": 5, "upscaling_speed": 1.0, "docker": {}}
    (gcs,) = free_ports(1)
    config["provider"] |= {"disable_launch_config_check": True, "gcs_address": f"127.0.0.1:{gcs}"}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(toy.JOB | {"data": toy.JOB["data"] | {"tagger": str(tagger)}}))
    fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "0"}
    with head(tmp_path, s3_server, gcs, "--num-cpus=1", "--autoscaling-config=cluster.yaml", **fake) as options:
        shutil.copy(tmp_path / "cluster.yaml", tmp_path / "home" / "ray_bootstrap_config.yaml")  # as `ray up` does
        assert "is on this node's own disk" in toy.bq("pretrain", "job.yaml", **options).stderr
        # Not on the cluster, where preparing would bring the nodes up already.
        toy.bq("prepare", "job.yaml", f"storage={bucket}", **options | {"env": options["env"] | {"RAY_ADDRESS": ""}})
        result = toy.bq("pretrain", "job.yaml", f"storage={bucket}", **options)
    assert result.returncode == 0, result.stderr
    assert "3 CPUs are needed and 1 are up; waiting for the autoscaler" in result.stderr, result.stderr
