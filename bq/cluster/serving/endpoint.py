"""`bq serve`: start Serve, deploy a model, swap it when it changes, and drain at the end."""

import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ray import serve
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray.serve.context import _get_global_client

from bq.cluster.resources import Machine
from bq.cluster.serving.application import application
from bq.cluster.session import ray_session
from bq.console import say
from bq.errors import BqError
from bq.model.stored import StoredModel, open_model
from bq.serve.access import key_digest
from bq.serve.config import ServeConfig
from bq.storage import S3Path, locate, read_manifest

APPLICATION = "bq"
WATCH_SECONDS = 2


@dataclass
class Endpoint:
    url: str
    machine: Machine

    def deploy(self, config: ServeConfig, stored: StoredModel) -> None:
        """Return when this model answers. Until then the one before it does."""
        self.run(application(config, stored, self.machine))

    def run(self, app: serve.Application) -> None:
        try:
            serve.run(app, name=APPLICATION)
        except RuntimeError as error:
            details = serve.status().applications[APPLICATION].deployments.values()
            failures = [each.message for each in details if each.status == "DEPLOY_FAILED"] or [str(error)]
            raise BqError(f"the deployment failed: {failures[0].strip().splitlines()[-1]}") from error

    def clear(self) -> None:
        """Serve would stop the models under the ingress's queue, so that is emptied first."""
        with suppress(KeyboardInterrupt):
            serve.get_app_handle(APPLICATION).close.remote().result()
            serve.delete(APPLICATION)


@contextmanager
def endpoint(host: str, port: int, logs: Path | None = None) -> Iterator[Endpoint]:
    """Serve with nothing deployed yet. Without `logs`, they are kept only after a failure."""
    port = _free_port(host, port)
    folder = logs or Path(tempfile.mkdtemp(prefix="bq-serve-"))
    with ray_session(folder) as machine:
        if _get_global_client(raise_if_no_controller_running=False):
            raise BqError("this cluster runs Ray Serve already; add bq to its Serve file, as in jobs/serve.yaml")
        serve.start("HeadOnly", {"host": host, "port": port}, logging_config={"enable_access_log": False})
        try:
            yield Endpoint(f"http://{build_address(host, port)}", machine())
        finally:
            serve.shutdown()
    if not logs:
        shutil.rmtree(folder)


def serve_model(config: ServeConfig, host: str, port: int, watch: bool, logs: Path | None) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    stored = open_model(config.model)
    if watch and not locate(config.model).exists():
        raise BqError(f"--watch needs a folder, and {config.model} is a Hugging Face name")
    with endpoint(host, port, logs) as server:
        server.deploy(config, stored)
        say(f"summarizing on {serve.get_deployment_handle('merge', APPLICATION).hardware.remote().result()}")
        say(f"serving {_name(stored)} at {server.url}{', with an API key' if key_digest() else ''}; Ctrl-C stops it")
        with suppress(KeyboardInterrupt):
            while not watch:
                time.sleep(3600)
            _watch(server, config, stored)
        say("stopping once the accepted requests are answered; Ctrl-C again stops at once")
        server.clear()


def _watch(server: Endpoint, config: ServeConfig, stored: StoredModel) -> NoReturn:
    seen = _stamp(stored.location, config.model)
    while True:
        time.sleep(WATCH_SECONDS)
        if seen == (seen := _stamp(stored.location, config.model)):
            continue
        try:
            changed = open_model(config.model)
            if (changed.card, changed.location) != (stored.card, stored.location):
                say(f"loading {_name(changed)}")
                server.deploy(config, changed)
                stored = changed
                say(f"serving {_name(stored)} at {server.url}")
        except (BqError, OSError) as error:
            say(f"still serving {_name(stored)}: {error}")


def _stamp(*folders: str) -> list[object]:
    """Changes when a link is pointed elsewhere, or a file in one of the folders is written."""
    stamps: list[object] = []
    for folder in folders:
        with suppress(OSError, BqError):
            root = locate(folder).resolve()
            if isinstance(root, S3Path):
                stamps.append(root.read_bytes() if root.is_file() else read_manifest(root))
            else:
                stamps += [(path, path.stat().st_mtime_ns) for path in (root, *sorted(root.glob("*")))]
    return stamps


def _name(stored: StoredModel) -> str:
    return f"{stored.card.system} ({stored.card.fingerprint})"


def _free_port(host: str, port: int) -> int:
    """Serve would take a minute to report a port that is in use. Port 0 asks for any free one."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise BqError(f"cannot listen on {build_address(host, port)}: {error.strerror}") from None
