"""The run folder, and the manifest that marks a stored folder as complete."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from bq.errors import BqError

FORMAT = 1
MANIFEST = "bq.json"

Manifest = dict[str, Any]


def local_path(location: str | Path) -> Path:
    if "://" in str(location):
        raise BqError(f"{location} is a URL, and bq reads and writes local paths only")
    return Path(location).expanduser()


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link(source: Path, target: Path) -> None:
    """A copy that takes no space where the file system has hard links. bq never changes a stored file in place."""
    with replacing(target) as partial:
        partial.unlink(missing_ok=True)
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


def link_folder(source: Path, target: Path) -> None:
    for file in sorted(source.rglob("*"), key=lambda path: path.name == MANIFEST):
        if file.is_file():
            link(file, target / file.relative_to(source))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def commit(folder: Path, kind: str, fingerprint: str, details: Mapping[str, Any]) -> Manifest:
    """Write the manifest. It goes last, so a folder that has one was written whole."""
    manifest = {"format": FORMAT, "kind": kind, "fingerprint": fingerprint, **details}
    write_json(folder / MANIFEST, manifest)
    return manifest


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    if not path.is_file():
        return None
    try:
        manifest: Manifest = json.loads(path.read_bytes())
        version = manifest["format"]
    except (ValueError, KeyError, TypeError):
        raise BqError(f"{path} is damaged: it is not a manifest that bq wrote") from None
    if version > FORMAT:
        raise BqError(f"{folder} has format {version} and this bq reads up to {FORMAT}; upgrade bq")
    return manifest


def finished(folder: Path, fingerprint: str) -> Manifest | None:
    """The folder's manifest, if it holds the complete result of the work with this fingerprint."""
    manifest = read_manifest(folder)
    return manifest if manifest and manifest["fingerprint"] == fingerprint else None


@dataclass(frozen=True)
class RunFolder:
    root: Path
    parent: "RunFolder | None" = None  # for a trial, its sweep's folder, with which it shares finished work

    @classmethod
    def at(cls, storage: str, name: str) -> Self:
        return cls(local_path(storage).absolute() / name)  # workers have their own working directories

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def pretrain_data(self) -> Path:
        return self.root / "pretrain-data"

    @property
    def tensorboard(self) -> Path:
        return self.parent.tensorboard / self.root.name if self.parent else self.root / "tensorboard"

    @property
    def sweep(self) -> Path:
        return self.root / "sweep"

    @property
    def outcome(self) -> Path:
        return self.root / "outcome"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def predictions(self) -> Path:
        return self.root / "predictions"

    @property
    def report(self) -> Path:
        return self.root / "report.json"

    @property
    def example(self) -> Path:
        return self.root / "example.txt"

    def model(self, system: str) -> Path:
        return self.root / "models" / system

    def checkpoints(self, name: str, fingerprint: str) -> Path:
        return (self.parent or self).root / "checkpoints" / f"{name}-{fingerprint}"

    def training_lock(self, fingerprint: str) -> FileLock:
        return FileLock(self.checkpoints(".lock", fingerprint))

    def trial(self, name: str) -> "RunFolder":
        return RunFolder(self.sweep / "trials" / name, self)

    def known_data(self) -> list[Path]:
        return [data for run in self._family() for data in (run.data, run.pretrain_data)]

    def known_models(self) -> list[Path]:
        return [model for run in self._family() for model in sorted(run.root.glob("models/*"))]

    def _family(self) -> list["RunFolder"]:
        """This folder, then the run's own and those of its sweep's trials."""
        run = self.parent or self
        return [self, run, *map(RunFolder, sorted(run.sweep.glob("trials/*")))]

    def set_aside(self, system: str) -> Path:
        """Move a finished model, with a copy of the report, out of the way of the one that a changed job made."""
        superseded = self.root / "superseded"
        superseded.mkdir(exist_ok=True)
        number = len(list(superseded.iterdir())) + 1
        moved = self.model(system).rename(superseded / f"{number}-{system}")
        if self.report.is_file():
            shutil.copy(self.report, moved)
        return moved

    @contextmanager
    def claim(self, fingerprint: str, details: Mapping[str, Any]) -> Iterator[None]:
        """Take the folder for one run, unless it holds other files or another run is writing it."""
        lock = FileLock(self.root / ".lock")
        self.root.mkdir(parents=True, exist_ok=True)
        manifest = read_manifest(self.root)
        ours = manifest["kind"] == "run" if manifest else all(p.name[0] == "." for p in self.root.iterdir())
        if not ours:
            raise BqError(f"{self.root} holds files that are not a bq run; choose another `name` or `storage`")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise BqError(f"another bq run is writing {self.root}; wait for it or choose another `name`") from None
        try:
            commit(self.root, "run", fingerprint, details)
            yield
        finally:
            lock.release()
