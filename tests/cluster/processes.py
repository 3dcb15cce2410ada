"""Start bq as a user would, and find the processes that it started."""

import os
import uuid
from contextlib import suppress

import psutil


def process_options(folder, **variables):
    """An environment with none of Ray's settings, and a marker that every process inherits."""
    (folder / "home").mkdir()
    foreign = ("RAY_", "GLOO_", "AWS_", "BQ_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    # Without SPT_NOENV, Ray's process titles overwrite the environment that `survivors` reads.
    own = {"CUDA_VISIBLE_DEVICES": "", "HOME": str(folder / "home"), "BQ_TEST": uuid.uuid4().hex, "SPT_NOENV": "1"}
    return {"cwd": folder, "env": inherited | own | variables}


def survivors(options):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("BQ_TEST") == options["env"]["BQ_TEST"]:
                found.append(process)
    return found
