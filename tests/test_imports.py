import subprocess
import sys
from pathlib import Path

import pytest

BELOW_CLUSTER = """
import importlib, pkgutil, bq
for package in ("data", "model", "train", "decode", "evaluate", "serve", "sweep"):
    for module in pkgutil.iter_modules([f"{bq.__path__[0]}/{package}"]):
        if module.name != "zero":
            importlib.import_module(f"bq.{package}.{module.name}")
"""


def test_imports_run_one_way():
    linter = Path(sys.executable).with_name("lint-imports")
    result = subprocess.run([linter, "--no-cache"], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert "3 kept, 0 broken" in result.stdout


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import bq.cli", {"torch", "ray", "spacy", "pydantic", "pyarrow"}),
        ("import bq.evaluate.report", {"torch", "ray", "spacy"}),
        ("import bq.inspection", {"ray"}),
        ("import bq.cluster.serving.ingress", {"torch", "spacy", "transformers"}),
        (BELOW_CLUSTER, {"ray", "spacy", "deepspeed", "transformers"}),
    ],
    ids=["cli", "scoring", "inspection", "ingress", "below-cluster"],
)
def test_heavy_libraries_load_only_where_needed(code, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], text=True)
    assert absent & set(loaded.split()) == set()
