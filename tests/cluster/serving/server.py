"""A real `bq serve`, in its own process."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families

from bq.data import synthetic
from tests.cluster.processes import process_options, survivors

TEXTS = [row.document for row in synthetic.reports(100, seed=5)]
SLOW = {"min_tokens": 500, "max_tokens": 500, "beams": 16}


def eventually(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


@dataclass
class Server:
    process: subprocess.Popen
    options: dict
    url: str = ""

    @property
    def headers(self):
        key = self.options["env"].get("BQ_API_KEY")
        return {"Authorization": f"Bearer {key}"} if key else {}

    def output(self):
        return (self.options["cwd"] / "output").read_text()

    def wait_for(self, pattern):
        eventually(lambda: re.search(pattern, self.output()) or self.process.poll() is not None)
        found = re.search(pattern, self.output())
        assert found, self.output()
        return found

    def post(self, path="/v1/summarize", timeout=120, **body):
        return requests.post(self.url + path, json=body, headers=self.headers, timeout=timeout)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(requests.get(f"{self.url}/metrics", headers=self.headers).text)
        samples = [sample for family in families for sample in family.samples]
        return sum(each.value for each in samples if each.name == name and each.labels.items() >= labels.items())

    def replicas(self, deployment=r"\w+"):
        found = []
        for process in survivors(self.options):
            with suppress(psutil.Error):
                if re.match(rf"ray::ServeReplica:bq:{deployment}\b", " ".join(process.cmdline())):
                    found.append(process)
        return found


@contextmanager
def started(command, options):
    with (options["cwd"] / "output").open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield Server(process, options)
    finally:
        for left in survivors(options):
            with suppress(psutil.Error):
                left.kill()
        process.wait()


@contextmanager
def serving(folder, model, *arguments, **variables):
    common = "--port", 0, "--precision", "fp32", "--logs", "logs"
    command = sys.executable, "-m", "bq", "serve", model, *common, *arguments
    with started(command, process_options(folder, **variables)) as server:
        server.url = server.wait_for(r"serving .* at (http://[\d.:]+\d)")[1]
        yield server
