"""What a job's stages share: the job, its folder, and Ray, which starts when a stage first needs it."""

from contextlib import ExitStack
from dataclasses import dataclass

from bq.cluster.resources import Machine
from bq.cluster.session import ray_session
from bq.config import Job
from bq.storage import RunFolder


@dataclass
class Context:
    job: Job
    folder: RunFolder
    cleanup: ExitStack
    _machine: Machine | None = None

    def cluster(self) -> Machine:
        """Start or join Ray, once, and return what it has."""
        self._machine = self._machine or self.cleanup.enter_context(ray_session(self.folder.logs))
        return self._machine
