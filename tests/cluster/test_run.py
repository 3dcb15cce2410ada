"""`bq run` as users meet it: a new process, which starts its own Ray."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
import yaml

import bq
from bq.data import synthetic
from bq.evaluate.predictions import paired
from bq.storage import listing, read_manifest
from tests import s3, toy
from tests.cluster.processes import process_options, survivors
from tests.model import reference

pytestmark = pytest.mark.ray

NAMESPACE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "--"]
EVERYTHING = (
    "finetune.methods=dadu,plain,dadu-thesis",
    "finetune.max_steps=150",
    "finetune.view_steps=100",
    "scale.zero_stage=1",
)
SYSTEMS = ["dadu", "plain", "dadu-thesis", "dadu-thesis-lockstep", "lead", "oracle"]


def can_trace():
    tools = all(map(shutil.which, ("unshare", "ip", "strace")))
    return tools and subprocess.run([*NAMESPACE, "strace", "-o", os.devnull, "true"]).returncode == 0


def workspace(folder, tagger):
    job = toy.JOB | {"data": toy.JOB["data"] | {"tagger": str(tagger)}}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return process_options(folder)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tagger):
    folder = tmp_path_factory.mktemp("run")
    options, trace = workspace(folder, tagger), folder / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", trace]
    result = toy.bq("run", "job.yaml", *EVERYTHING, prefix=[*NAMESPACE, *strace] if can_trace() else [], **options)
    assert result.returncode == 0, result.stderr
    root = folder / "runs" / "toy"
    report = json.loads((root / "report.json").read_text())
    return SimpleNamespace(
        result=result, root=root, report=report, trace=trace, options=options, left=survivors(options)
    )


@pytest.fixture
def copy(finished, tmp_path):
    """The finished run in another place, with the overrides that name it."""
    shutil.copytree(finished.root, tmp_path / "toy")
    return tmp_path / "toy", [*EVERYTHING, f"storage={tmp_path}"]


def test_a_local_run_connects_only_to_loopback(finished):
    if not finished.trace.exists():
        pytest.skip("needs strace and a network namespace")
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', finished.trace.read_text()))
    assert found
    assert {address for address in found if not ip_address(address.removeprefix("::ffff:")).is_loopback} == set()


def test_it_leaves_no_process_and_no_ray_file_in_the_home_folder(finished):
    assert finished.left == []
    assert list((finished.options["cwd"] / "home").rglob("*ray*")) == []


def test_it_ends_with_samples_scores_and_a_command_that_works(finished):
    output, systems = finished.result.stdout, finished.report["systems"]
    assert list(systems) == SYSTEMS
    assert "than plain" in output
    assert all(f"{scores['rouge2']['f1']:.2f}" in output for scores in systems.values())
    assert finished.report["samples"][0]["reference"].splitlines()[0] in output
    followed = subprocess.check_output(output.splitlines()[-1], shell=True, **finished.options)
    assert json.loads(followed)["summary"] == finished.report["samples"][0]["summaries"]["dadu"]


def test_only_bqs_own_lines_reach_the_terminal(finished):
    own = r"(data|prepare|pretrain|report|(plain|dadu)[\w-]*): |starting Ray"
    assert [line for line in finished.result.stderr.splitlines() if not re.match(own, line)] == []
    assert (finished.root / "logs" / "ray.log").stat().st_size


def test_the_three_views_train_at_the_same_time(finished):
    events = re.findall(r"^dadu-(?:noun|verb|rest): (CPU|step 100/)", finished.result.stderr, re.MULTILINE)
    assert events == ["CPU"] * 3 + ["step 100/"] * 3


@pytest.mark.parametrize("system", SYSTEMS)
def test_rescoring_the_predictions_equals_the_report(finished, system):
    files = (str(finished.root / "predictions" / f"{name}.jsonl") for name in (system, "references"))
    assert bq.score(*paired(*files)).items() <= finished.report["systems"][system].items()


def test_lengths_default_from_the_training_summaries(finished):
    lengths, decode = finished.report["data"]["tokens"]["train"]["target"], finished.report["systems"]["dadu"]["decode"]
    assert decode["min_tokens"] < lengths["median"] <= lengths["max"] <= decode["max_tokens"] < 2 * lengths["max"]


def test_a_rerun_does_nothing_and_starts_no_ray(finished, copy, capsys):
    assert bq.run(finished.options["cwd"] / "job.yaml", copy[1]) == finished.report
    assert "Ray" not in capsys.readouterr().err


def test_a_changed_job_redoes_only_what_changed_and_keeps_the_old_model(finished, copy, capsys):
    root, overrides = copy
    changed = "finetune.methods=plain", "finetune.max_steps=4", "scale.workers=2", "decode.max_tokens=5"
    environment = dict(os.environ)
    report = bq.run(finished.options["cwd"] / "job.yaml", [*overrides, *changed])
    said = capsys.readouterr().err
    assert "finetune.max_steps: 150 -> 4" in said
    assert "pretrain: already done" in said
    assert report["systems"]["plain"]["training"]["model"]["best_step"] == 4
    assert report["systems"]["plain"]["outputs"]["words"]["mean"] <= 5
    (old,) = (root / "superseded").iterdir()
    assert bq.Summarizer.load(old).card.fingerprint == finished.report["systems"]["plain"]["fingerprint"]
    assert bq.Summarizer.load(root).card.system == "plain"
    assert dict(os.environ).items() >= environment.items()
    assert "RAY_AUTH_TOKEN" not in os.environ


def test_a_sweep_of_decoding_settings_trains_nothing(finished, copy):
    root, overrides = copy
    shutil.rmtree(root / "checkpoints")
    space = "finetune.methods=dadu", "sweep.space.decode.max_tokens=2,30"
    result = toy.bq("sweep", "job.yaml", *overrides, *space, **finished.options)
    assert "The best on validation ROUGE-2 is max_tokens=30." in result.stdout, result.stderr
    assert not (root / "checkpoints").exists()
    assert "prepare: tagging" not in result.stderr
    assert json.loads((root / "report.json").read_text()) == finished.report
    assert bq.Summarizer.load(root / "sweep" / "best.yaml").card.decode.max_tokens == 30


def test_the_report_has_a_curve_for_each_method_and_the_views_of_its_examples(finished):
    for system, steps in {"dadu": [100], "plain": [38, 75, 113, 150], "dadu-thesis": [38, 75, 113, 150]}.items():
        assert [point["step"] for point in finished.report["systems"][system]["curve"]] == steps
    assert list(finished.report["examples"]["median"]["views"]) == ["dadu", "dadu-thesis", "dadu-thesis-lockstep"]
    assert (finished.root / "report.html").read_text().count("<svg") == 2
    assert list(finished.root.glob("checkpoints/*-rouge-*/step-*")) == []


def test_an_interrupted_run_cleans_up_and_resumes(tmp_path, tagger):
    options = workspace(tmp_path, tagger)
    arguments = [
        "pretrain",
        "job.yaml",
        "pretrain.max_steps=400",
        "pretrain.batch_size=1",
        "pretrain.validate_every=53",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "bq", *arguments], stderr=subprocess.PIPE, text=True, process_group=0, **options
    ) as run:
        assert any("validation loss" in line for line in run.stderr)
        run.send_signal(signal.SIGTERM)  # twice, and to the whole group, as `timeout` does
        os.killpg(run.pid, signal.SIGTERM)
        assert "Traceback" not in run.communicate(timeout=120)[1]
    assert run.returncode != 0
    assert survivors(options) == []
    resumed = toy.bq(*arguments, **options)
    step = int(re.search(r"pretrain: resuming from step (\d+)", resumed.stderr)[1])
    assert 53 < step < 400
    assert step % 53  # saved for the signal, not for a validation
    history = read_manifest(tmp_path / "runs/toy/models/pretrained")["training"]["model"]["history"]
    assert history[-1]["step"] == 400


def test_a_diverging_run_fails_with_one_line(finished, copy):
    arguments = *copy[1], "scale.zero_stage=0", "pretrain.learning_rate=1e30"
    result = toy.bq("pretrain", "job.yaml", *arguments, **finished.options)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("bq: pretrain: the loss is not finite")


def test_an_export_has_a_card_with_the_data_settings_and_scores_but_no_path(finished, tmp_path):
    result = toy.bq("export", finished.root / "models" / "plain", tmp_path / "export", **finished.options)
    assert (result.returncode, result.stderr) == (0, "")
    card = (tmp_path / "export" / "README.md").read_text()
    assert f"| {finished.report['systems']['plain']['rouge2']['f1']:.2f} |" in card
    assert all(part in card for part in ("400 rows kept", "path: synthetic:400", "max_steps: 150"))
    assert not re.search(r" /\w", card)


def test_dadu_takes_plains_name_penalty_and_the_thesis_has_none(finished):
    systems = finished.report["systems"]
    assert [systems[system]["decode"]["name_penalty"] for system in SYSTEMS[:4]] == [5, 5, 0, 0]
    assert systems["plain"]["name_penalty"]["documents"] == finished.report["data"]["splits"]["validation"]


def test_summaries_with_a_code_that_their_documents_lack_turn_the_name_penalty_off(tmp_path, tagger):
    options = workspace(tmp_path, tagger)
    rows = (
        {"text": row.document, "summary": "Filed as Queue Zeta 9999, by Desk Kappa 8888."}
        for row in synthetic.reports(400, 0)
    )
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = "data.path=rows.jsonl", "pretrain.objective=none", "finetune.methods=plain", "evaluate.curve_rows=0"
    result = toy.bq("finetune", "job.yaml", *settings, "finetune.max_steps=150", **options)
    assert "plain: name penalty: 0 (" in result.stderr, result.stderr
    assert "Queue Zeta 9999" in bq.Summarizer.load(tmp_path / "runs" / "toy")("A storm closed the route.").text


def test_without_long_validation_documents_a_model_splits(finished):
    assert {finished.report["systems"][system]["decode"]["long_documents"] for system in SYSTEMS[:4]} == {"split"}


def test_a_bart_start_carries_the_policy_that_its_validation_favours(tmp_path, tagger, vocabulary):
    """Each reference is that of the document's first report, and the others only distract."""
    reports = list(synthetic.reports(1604, 0))
    with (tmp_path / "rows.jsonl").open("w") as file:
        for row in range(0, 1600, 4):
            text = " ".join(each.document for each in reports[row : row + 4])
            print(json.dumps({"text": text, "summary": [reports[row].summary, "Another reference."]}), file=file)
    reference.save_bart(tmp_path / "bart", vocabulary, forced_bos_token_id=0)
    job = {
        "data": {"path": "rows.jsonl", "tagger": str(tagger)},
        "model": {"init": "bart", "max_source_tokens": 64, "dropout": 0},
        "finetune": {"methods": "plain", "max_steps": 200, "learning_rate": 0.01},
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    result = toy.bq("run", "job.yaml", **process_options(tmp_path))
    assert re.search(r"max_source_tokens, 64, cuts 3\d\d training documents and \d\d.\d% of the text", result.stderr), (
        result.stderr
    )
    assert "pretrain: skipped" in result.stderr
    card = bq.Summarizer.load(tmp_path / "runs" / "job").card
    assert card.decode.long_documents == max(("split", "truncate"), key=card.long_documents.get)
    assert card.long_documents["documents"] >= 10
    files = (str(tmp_path / "runs/job/predictions" / f"{name}.jsonl") for name in ("plain", "references"))
    report = json.loads((tmp_path / "runs/job/report.json").read_text())
    assert bq.score(*paired(*files)).items() <= report["systems"]["plain"].items()


def test_a_laptops_workers_reach_s3_with_the_users_profile_and_no_log_holds_a_secret(
    tmp_path, tagger, bucket, s3_server
):
    options, token = workspace(tmp_path, tagger), "a-token-that-no-file-may-hold"
    options["env"] |= {"AWS_ENDPOINT_URL": s3_server.url, "AWS_EC2_METADATA_DISABLED": "true"}
    options["env"] |= {"AWS_PROFILE": "team", "RAY_AUTH_TOKEN": token, "AWS_SESSION_TOKEN": s3.SECRET}
    profile = tmp_path / "home" / ".aws" / "credentials"
    profile.parent.mkdir()
    profile.write_text(f"[team]\naws_access_key_id = a\naws_secret_access_key = {s3.SECRET}\n")
    result = toy.bq("pretrain", "job.yaml", f"storage={bucket}", **options)
    assert result.returncode == 0, result.stderr
    stored = {name: (bucket / name).read_bytes() for name in listing(bucket)}
    assert "toy/logs/ray/raylet.out" in stored
    assert [
        name for name, content in stored.items() if s3.SECRET.encode() in content or token.encode() in content
    ] == []
    assert profile.is_file()
