"""Use the cluster that is there, or start a private Ray on loopback and leave nothing of it behind."""

import logging
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import ray.data  # this and the next two set up their loggers on import
import ray.train
import ray.tune
from ray._private import auto_init_hook, ray_constants, services, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from bq.cluster.nodes import cluster_machine, require_shared
from bq.cluster.resources import Machine
from bq.console import say
from bq.errors import BqError
from bq.storage import Location, copy, remove

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes the node's address 127.0.0.1
    "RAY_GRAFANA_HOST": "DISABLED",
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "RAY_AUTH_MODE": "token",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",  # it only feeds the dashboard
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # or each report blocks training for up to 2 s
    # Both are 0.1 s otherwise. On a few cores, each wake-up stalls all threads of a model at their next barrier.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # bq keeps its own records
    "THP_MEM_ALLOC_ENABLE": "1",  # torch allocates large tensors in huge pages, which spares a CPU many page faults
}
# One token for the whole process, since Ray's client library keeps the first that it reads.
TOKEN = secrets.token_hex(32)
METRICS_PORT = "BQ_METRICS_PORT"


def has_cluster() -> bool:
    return ray.is_initialized() or bool(os.environ.get("RAY_ADDRESS"))


@contextmanager
def ray_session(logs: Location, shared: Location | None = None) -> Iterator[Callable[[], Machine]]:
    """Yields a function that says what the cluster has at that time. Every node must reach the folder `shared`."""
    with ExitStack() as stack:
        folder = logs if isinstance(logs, Path) else stack.enter_context(_uploaded_to(logs))
        handler = stack.enter_context(_log_to_file(folder / "ray.log"))
        on_sigterm, private = signal.getsignal(signal.SIGTERM), not has_cluster()
        if private:
            say(f"starting Ray on this machine; its logs go to {logs}")
            stack.enter_context(_local_ray(folder / "ray"))
        elif not ray.is_initialized():
            ray.init(log_to_driver=False, configure_logging=False)
            stack.callback(ray.shutdown)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's handler prints a stack dump, and aborts a slow clean-up
        logging.getLogger("ray").addHandler(handler)  # ray.init clears this logger's handlers
        if shared and not private:
            machine = cluster_machine()
            say(f"cluster: {'up to ' * machine.autoscaling}{machine}, on {len(machine.nodes)} node(s)")
            require_shared(shared, machine)
        yield partial(cluster_machine, private)


@contextmanager
def _uploaded_to(logs: Location) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bq-logs-") as scratch:
        try:
            yield Path(scratch)
        finally:
            with suppress(BqError):  # which would hide the run's own error
                remove(logs / "ray")
                copy(Path(scratch), logs)


@contextmanager
def _local_ray(logs: Path) -> Iterator[None]:
    resource_tracker.ensure_running()  # or a pool would start it later, and it would be ended with Ray's processes
    before = set(psutil.Process().children(recursive=True))
    # Ray's sockets go below this folder, and their paths may have 107 bytes.
    parent = os.environ.get("RAY_TMPDIR") or ("/tmp" if len(tempfile.gettempdir()) > 20 else None)
    with (
        tempfile.TemporaryDirectory(prefix="bq", dir=parent, ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, LOCAL_ENVIRONMENT | _token()),
        # Ray reads these two from the environment on import, which may have happened already.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(auto_init_hook, "enable_auto_connect", False),
    ):
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            _start(Path(scratch))
            yield
        finally:
            started = list(set(psutil.Process().children(recursive=True)) - before)
            ray.shutdown()
            _end(started)
            AuthenticationTokenLoader.instance().reset_cache()
            shutil.rmtree(logs, ignore_errors=True)
            with suppress(OSError):
                shutil.copytree(Path(scratch) / "session_latest" / "logs", logs)


def _token() -> dict[str, str]:
    """The user's own token, which Prometheus can then be given too, or else a random one."""
    return (
        {} if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH") else {"RAY_AUTH_TOKEN": TOKEN}
    )


def _metrics_port() -> int | None:
    port = os.environ.get(METRICS_PORT)
    if port and not (port.isdecimal() and 0 < int(port) < 2**16):
        raise BqError(f"{METRICS_PORT} is {port!r}, which is not a port")
    return int(port) if port else None


def _start(scratch: Path) -> None:
    # Even with usage statistics off, a head probes cloud metadata addresses unless its HOME has this file.
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("cluster_name: local\nprovider: {type: local}\n")
    # The workers inherit that HOME, and need the user's AWS profiles and Hugging Face cache.
    for path in Path.home().glob("*"):
        if path.name not in (".ray", "ray_bootstrap_config.yaml"):
            (home / path.name).symlink_to(path)
    with (
        mock.patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()),
        # `timeout` and schedulers signal a whole process group, and the workers must live to save a checkpoint.
        mock.patch.object(services, "ConsolePopen", partial(subprocess.Popen, process_group=0)),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            configure_logging=False,
            object_store_memory=2**28,  # data and weights travel through storage
            _metrics_export_port=_metrics_port(),
            _temp_dir=str(scratch),
        )


def _end(processes: list[psutil.Process]) -> None:
    """`ray.shutdown` returns before its workers and agents have gone."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=3)


@contextmanager
def _log_to_file(path: Path) -> Iterator[logging.Handler]:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(logging, "raiseExceptions", False))  # a full disk is told of once
        stack.callback(handler.close)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray\.")
        for name in ("ray", "ray.data", "ray.train", "ray.tune", "ray.serve"):
            stack.enter_context(mock.patch.multiple(logging.getLogger(name), handlers=[handler], propagate=False))
        # The raylet's warnings bypass both logging and `log_to_driver`.
        stack.enter_context(mock.patch.object(worker, "print_to_stdstream", _log_lines))
        yield handler


def _log_lines(data: dict[str, Any], ignore_prefix: bool) -> None:
    logging.getLogger("ray").warning("\n".join(data["lines"]))
