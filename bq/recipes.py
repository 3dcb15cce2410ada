"""`bq init`: write a job file from one of the shipped recipes."""

import json
import re
from pathlib import Path

from bq.config import Job
from bq.errors import BqError

RECIPES = Path(__file__).parent / "jobs"
TEMPLATE = "template"


def write_job(name: str, data: str | None = None) -> Path:
    """Write NAME.yaml: the recipe of that name if there is one, or else the commented template."""
    target = Path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    Job.parse({"name": target.stem, "data": {"path": data or "unset"}})
    if target.exists():
        raise BqError(f"{target} already exists; choose another name")
    recipe = RECIPES / f"{target.stem}.yaml"
    text = (recipe if recipe.is_file() else RECIPES / f"{TEMPLATE}.yaml").read_text(encoding="utf-8")
    text = _set(text, "name", target.stem)  # a Serve file has no such key, and is copied as it is
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(_set(text, "  path", data) if data else text, encoding="utf-8")
    return target


def _set(text: str, key: str, value: str) -> str:
    """Replace a value in the YAML text itself, which keeps its comments."""
    quoted = json.dumps(value, ensure_ascii=False)
    return re.sub(rf"^{key}: \S+", lambda _: f"{key}: {quoted}", text, count=1, flags=re.MULTILINE)
