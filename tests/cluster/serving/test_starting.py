"""The other ways to start a server, and the ways in which starting is refused."""

import json
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
import yaml

import bq
from bq.cluster.session import LOCAL_ENVIRONMENT, TOKEN
from bq.recipes import RECIPES
from tests import toy
from tests.cluster.processes import process_options
from tests.cluster.serving.server import SLOW, TEXTS, eventually, started
from tests.model import reference

pytestmark = pytest.mark.ray


@contextmanager
def serve_run(folder, **arguments):
    """Ray's own command, on the shipped file, with the settings that keep Ray on loopback."""
    config = yaml.safe_load((RECIPES / "serve.yaml").read_text())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        config["http_options"]["port"] = port = probe.getsockname()[1]
    config["applications"][0]["args"] |= arguments
    (folder / "serve.yaml").write_text(yaml.safe_dump(config))
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        options = process_options(folder, **LOCAL_ENVIRONMENT, RAY_AUTH_TOKEN=TOKEN, RAY_TMPDIR=short)
        (folder / "home" / "ray_bootstrap_config.yaml").write_text("cluster_name: local\nprovider: {type: local}\n")
        with started([Path(sys.executable).with_name("serve"), "run", "serve.yaml"], options) as server:
            server.url = f"http://127.0.0.1:{port}"
            yield server


def is_healthy(server):
    assert server.process.poll() is None, server.output()
    with suppress(requests.ConnectionError):
        return requests.get(f"{server.url}/healthz").ok


def test_the_serve_file_serves_a_plain_model_and_adds_a_replica_under_load(tmp_path, models):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "demo").symlink_to(models["plain"])
    with ThreadPoolExecutor() as pool, serve_run(tmp_path, precision="fp32", threads=1, max_replicas=2) as server:
        eventually(lambda: is_healthy(server))
        expected = bq.Summarizer.load(models["plain"], "fp32", "cpu")(TEXTS[0])
        assert server.post(text=TEXTS[0]).json()["summary"] == expected.text
        assert len(server.replicas("merge")) == 1
        pool.submit(server.post, texts=TEXTS * 2, **SLOW)
        eventually(lambda: len(server.replicas("merge")) == 2)


def test_another_address_without_a_key_is_refused(tmp_path, models):
    result = toy.bq("serve", models["plain"], "--host", "0.0.0.0", **process_options(tmp_path))
    assert (result.returncode, result.stderr[:49]) == (1, "bq: listening on 0.0.0.0 needs an API key: set BQ")


def test_a_port_in_use_is_named(tmp_path, models):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = toy.bq("serve", models["plain"], "--port", port, **process_options(tmp_path))
    assert result.stderr.startswith(f"bq: cannot listen on 127.0.0.1:{port}: Address already in use")


def test_the_benchmark_times_every_system(tmp_path, vocabulary):
    reference.save_bart(tmp_path / "bart", vocabulary, num_beams=2)
    arguments = "bench", "serve", "bart", "--requests", 64, "--tokens", 4, "--json"
    result = toy.bq(*arguments, **process_options(tmp_path))
    assert result.returncode == 0, result.stderr
    rows = {(row["system"], row["clients"]): row for row in json.loads(result.stdout)["rows"]}
    loads = [(system, clients) for system in ("bq serve", "transformers") for clients in (1, 8, 64)]
    assert list(rows) == [*loads, ("in process", None)]
    assert all(0 < rows[load]["p50_seconds"] <= rows[load]["p99_seconds"] for load in loads)
