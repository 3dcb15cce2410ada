"""The manifest that marks a stored folder as complete, and says what produced it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from bq.errors import BqError
from bq.storage.files import link, listing, write_json
from bq.storage.locations import Location

FORMAT = 1
MANIFEST = "bq.json"

Manifest = dict[str, Any]


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def commit(folder: Location, kind: str, fingerprint: str, details: Mapping[str, Any]) -> Manifest:
    """Write the manifest. It goes last, so a folder that has one was written whole."""
    manifest = {"format": FORMAT, "kind": kind, "fingerprint": fingerprint, **details}
    write_json(folder / MANIFEST, manifest)
    return manifest


def read_manifest(folder: Location) -> Manifest | None:
    path = folder / MANIFEST
    try:
        manifest: Manifest = json.loads(path.read_bytes())
        version = manifest["format"]
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, KeyError, TypeError:
        raise BqError(f"{path} is damaged: it is not a manifest that bq wrote") from None
    if version > FORMAT:
        raise BqError(f"{folder} has format {version} and this bq reads up to {FORMAT}; upgrade bq")
    return manifest


def finished(folder: Location, fingerprint: str) -> Manifest | None:
    """The folder's manifest, if it holds the complete result of the work with this fingerprint."""
    manifest = read_manifest(folder)
    return manifest if manifest and manifest["fingerprint"] == fingerprint else None


def link_folder(source: Location, target: Location) -> None:
    for name in sorted(listing(source), key=lambda name: (name.endswith(MANIFEST), name == MANIFEST)):
        link(source / name, target / name)
