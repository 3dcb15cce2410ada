"""`bq dashboard`: TensorBoard on a run or a sweep, on loopback."""

import logging
import time
from contextlib import suppress

from tensorboard import default, program

from bq.console import say
from bq.errors import BqError
from bq.storage import RunFolder, local_path


def show(location: str, port: int) -> None:
    """Until Ctrl-C. `location` is a run folder, or its sweep folder, or one of the trials in that."""
    path = local_path(location).resolve()
    holders = (RunFolder(folder) for folder in (path, *path.parents[:3]))
    events = next((folder.tensorboard for folder in holders if folder.tensorboard.is_dir()), None)
    if not path.is_dir() or events is None:
        raise BqError(f"{location} is not a run or a sweep that has begun to train")
    for name in ("werkzeug", "tensorboard"):
        logging.getLogger(name).setLevel(logging.ERROR)
    board = program.TensorBoard(default.get_plugins())
    board.configure(["bq", f"--logdir={events}", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"])
    try:
        url = board.launch()
    except program.TensorBoardServerException as error:
        raise BqError(error.msg) from None
    say(f"TensorBoard is at {url}; Ctrl-C stops it")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)
