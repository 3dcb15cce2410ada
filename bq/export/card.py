"""An export's model card: its data, settings and scores. It names no path of the user's and quotes no document."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from bq.config import Job
from bq.data.hub import NAME
from bq.data.selection import describe_counts
from bq.evaluate.report import SHOWN
from bq.model.saved import SavedModel
from bq.storage import RunFolder, write_text


def write_card(saved: SavedModel, path: Path) -> None:
    card, run = saved.card, RunFolder(saved.folder.resolve().parent.parent)
    training = next(iter(card.training.values()), None)
    report = json.loads(run.report.read_bytes()) if run.report.is_file() else {"systems": {}}
    scored = report["systems"].get(card.system, {})
    is_current = (scored.get("fingerprint"), scored.get("decode")) == (card.fingerprint, card.decode.model_dump())
    values = {
        "card": card,
        "settings": training and yaml.safe_dump(_settings(saved, training), sort_keys=False, allow_unicode=True),
        "rows": describe_counts(report["data"]) if is_current else None,
        "report": report if is_current else None,
    }
    pages = Environment(loader=PackageLoader("bq.export", "."), undefined=StrictUndefined, trim_blocks=True)
    write_text(path, pages.get_template("card.md").render(shown=SHOWN, **values))


def _settings(saved: SavedModel, training: dict[str, Any]) -> dict[str, Any]:
    """Only what applied: a checkpoint brings its own sizes, and one with a decoder is not pretrained."""
    card, job = saved.card, training["job"]
    model = {key: job["model"][key] for key in ("init", "tokenizer", "max_source_tokens", "max_target_tokens")}
    sizes = ("layers", "decoder_layers", "width", "heads", "share_weights", "dropout")
    settings = {
        "seed": job["seed"],
        "data": job["data"],
        "model": model | {key: getattr(card.architecture, key) for key in sizes},
    }
    if Job.model_validate(job).pretrains and not card.conventions:
        settings["pretrain"] = job["pretrain"]
    if card.method:
        settings |= {"finetune": job["finetune"], "decode": card.decode.model_dump()}
    return _public(settings | {"schedule": training["schedule"], "best_step": training["best_step"]})


def _public(value: Any, key: str = "") -> Any:
    """Without what is unset, and with only the last part of a path."""
    if isinstance(value, dict):
        return {key: _public(each, key) for key, each in value.items() if each is not None and key != "tagger"}
    is_public = key not in ("path", "init", "tokenizer") or value.startswith("hf://")
    is_hub_model = key != "path" and isinstance(value, str) and NAME.fullmatch(value) and value.count("/") == 1
    return value if is_public or is_hub_model else PurePosixPath(value).name
