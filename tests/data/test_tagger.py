import shutil

import pytest

from bq import BqError
from bq.data import tagger as module
from bq.data.tagger import NAME, find_tagger


@pytest.fixture
def bare(monkeypatch, tmp_path, tagger):
    """A machine with an empty cache, no tagger package, no conda client and no hub."""
    monkeypatch.setattr(module, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def test_a_named_folder_is_used(tagger):
    assert find_tagger(str(tagger)) == tagger


def test_an_installed_package_is_used(monkeypatch, tmp_path):
    pipeline = tmp_path / NAME / f"{NAME}-3.8.0"
    pipeline.mkdir(parents=True)
    (pipeline / "config.cfg").touch()
    (pipeline.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert find_tagger() == pipeline


@pytest.mark.usefixtures("bare")
def test_the_hub_is_asked_once(monkeypatch, tagger, tmp_path):
    asked = []

    def download(repository, local_dir, **_):
        asked.append(repository)
        shutil.copytree(tagger, local_dir)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert find_tagger() == find_tagger() == tmp_path / NAME
    assert asked == [f"spacy/{NAME}"]


@pytest.mark.usefixtures("bare")
def test_conda_forge_comes_second(tmp_path):
    client = tmp_path / "bin" / "conda"
    client.parent.mkdir()
    client.write_text(f'#!/bin/sh\nd="$4/{NAME}/{NAME}-3.8.0"; /bin/mkdir -p "$d"; echo "$@" > "$d/config.cfg"')
    client.chmod(0o755)
    assert "--override-channels --channel conda-forge" in (find_tagger() / "config.cfg").read_text()


@pytest.mark.usefixtures("bare")
def test_without_a_source_it_says_how_to_install(tmp_path):
    with pytest.raises(BqError, match=f"python -m spacy download {NAME}"):
        find_tagger()
    assert not (tmp_path / NAME).exists()
