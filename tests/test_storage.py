import pytest

from bq import BqError
from bq.storage import FORMAT, MANIFEST, RunFolder, read_manifest, replacing, write_json


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("old")

    def write():
        with replacing(path) as partial:
            partial.write_text("new")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.json", "old")]


def test_a_folder_with_other_files_is_not_taken(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(BqError, match="not a bq run"), RunFolder(tmp_path).claim("a", {}):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_two_runs_cannot_write_one_folder(tmp_path):
    with RunFolder(tmp_path).claim("a", {}):
        with pytest.raises(BqError, match="another bq run"), RunFolder(tmp_path).claim("b", {}):
            pass
        assert read_manifest(tmp_path)["fingerprint"] == "a"


def test_a_newer_format_is_refused(tmp_path):
    write_json(tmp_path / MANIFEST, {"format": FORMAT + 1})
    with pytest.raises(BqError, match="upgrade bq"):
        read_manifest(tmp_path)
