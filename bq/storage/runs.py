"""The run folder."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from bq.errors import BqError
from bq.storage.files import children, copy, remove
from bq.storage.locations import Location, durable
from bq.storage.locks import lock
from bq.storage.manifests import MANIFEST, commit, finished, link_folder, read_manifest


@dataclass(frozen=True)
class RunFolder:
    root: Location
    parent: RunFolder | None = None  # for a trial, its sweep's folder, with which it shares finished work

    @classmethod
    def at(cls, storage: str, name: str) -> Self:
        return cls(durable(storage) / name)

    @property
    def data(self) -> Location:
        return self.root / "data"

    @property
    def pretrain_data(self) -> Location:
        return self.root / "pretrain-data"

    @property
    def tensorboard(self) -> Location:
        return self.parent.tensorboard / self.root.name if self.parent else self.root / "tensorboard"

    @property
    def sweep(self) -> Location:
        return self.root / "sweep"

    @property
    def outcome(self) -> Location:
        return self.root / "outcome"

    @property
    def logs(self) -> Location:
        return self.root / "logs"

    @property
    def predictions(self) -> Location:
        return self.root / "predictions"

    @property
    def report(self) -> Location:
        return self.root / "report.json"

    @property
    def page(self) -> Location:
        return self.root / "report.html"

    @property
    def example(self) -> Location:
        return self.root / "example.txt"

    def model(self, system: str) -> Location:
        return self.root / "models" / system

    def checkpoints(self, name: str, fingerprint: str) -> Location:
        return (self.parent or self).root / "checkpoints" / f"{name}-{fingerprint}"

    def share(self, source: Location, name: str, fingerprint: str) -> Location:
        """A copy of a file or folder that only the driver may have, for the workers."""
        folder = self.checkpoints(name, fingerprint)
        if not finished(folder, fingerprint):
            copy(source, folder / name)
            commit(folder, "copy", fingerprint, {})
        return folder / name

    def family_lock(self, fingerprint: str) -> AbstractContextManager[None]:
        """For work that a sweep's other trials may want to do too."""
        return lock(self.checkpoints(".lock", fingerprint)) if self.parent else nullcontext()

    def trial(self, name: str) -> RunFolder:
        return RunFolder(self.sweep / "trials" / name, self)

    def known_data(self) -> Iterator[Location]:
        return (data for run in self._family() for data in (run.data, run.pretrain_data))

    def known_models(self) -> Iterator[Location]:
        return (model for run in self._family() for model in children(run.root / "models"))

    def _family(self) -> list[RunFolder]:
        """This folder, then the run's own and those of its sweep's trials."""
        run = self.parent or self
        return [self, run, *map(RunFolder, children(run.sweep / "trials"))]

    def set_aside(self, system: str) -> Location:
        """Move a finished model, with a copy of the report, out of the way of the one that a changed job made."""
        superseded, model = self.root / "superseded", self.model(system)
        moved = superseded / f"{len(children(superseded)) + 1}-{system}"
        if self.report.is_file():
            copy(self.report, moved / self.report.name)
        link_folder(model, moved)
        (model / MANIFEST).unlink(missing_ok=True)
        remove(model)
        return moved

    @contextmanager
    def claim(self, fingerprint: str, details: Mapping[str, Any]) -> Iterator[None]:
        """Take the folder for one run, unless it holds other files or another run is writing it."""
        manifest = read_manifest(self.root)
        ours = manifest["kind"] == "run" if manifest else all(path.name[0] == "." for path in children(self.root))
        if not ours:
            raise BqError(f"{self.root} holds files that are not a bq run; choose another `name` or `storage`")
        with lock(self.root / ".lock", f"another bq run is writing {self.root}; wait for it or choose another `name`"):
            commit(self.root, "run", fingerprint, details)
            yield
