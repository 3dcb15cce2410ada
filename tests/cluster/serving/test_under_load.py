"""One server, which starts with the positional merge, while replicas die and models are swapped."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from threading import Event

import pytest

import bq
from bq.bench.load import send
from bq.model.saved import SavedModel
from tests.cluster.serving.server import TEXTS, eventually, serving
from tests.model import reference

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("serve")
    (folder / "current").symlink_to(models["dadu-thesis"])
    with serving(folder, "current", "--watch", "--max-replicas", 1) as running:
        yield running


@pytest.fixture(scope="module")
def other(tmp_path_factory, models):
    """A positional system with `dadu`'s weights. All of its views differ from the first one's, so a mixture shows."""
    saved = SavedModel.open(shutil.copytree(models["dadu"], tmp_path_factory.mktemp("other") / "model"))
    card = SavedModel.open(models["dadu-thesis"]).card.model_copy(update={"fingerprint": "other"})
    replace(saved, card=card).write_card()
    return saved.folder


def local(model):
    return bq.Summarizer.load(model, "fp32", "cpu")


def point(server, model):
    link = server.options["cwd"] / "next"
    link.symlink_to(model)
    link.replace(link.with_name("current"))


def assert_survives_a_kill(server, deployment, model):
    answered = server.metric("bq_documents_total")
    with ThreadPoolExecutor() as pool:
        load = pool.submit(send, f"{server.url}/v1/summarize", [{"text": text} for text in TEXTS * 10], 32)
        eventually(lambda: server.metric("bq_documents_total") > answered + 200)
        (replica,) = server.replicas(deployment)
        replica.kill()
        assert not load.done()
    assert [answer["summary"] for answer in load.result().answers] == [each.text for each in local(model)(TEXTS)] * 10


@contextmanager
def right_answers_throughout(server, *models):
    """Each answer must be that of the model whose fingerprint it has, and every model must have answered."""
    expected = {each.card.fingerprint: [summary.text for summary in each(TEXTS[:8])] for each in map(local, models)}
    stop = Event()

    def client(row):
        seen = set()
        while not stop.wait(0.1) or not seen >= expected.keys():
            response = server.post(text=TEXTS[row])
            assert response.ok, response.text
            seen.add(fingerprint := response.json()["fingerprint"])
            assert response.json()["summary"] == expected[fingerprint][row]

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, row) for row in range(8)]
        eventually(lambda: server.metric("bq_queued_documents"))
        try:
            yield
        except BaseException:
            expected.clear()
            raise
        finally:
            stop.set()
    for each in clients:
        each.result()


def test_each_view_is_a_deployment_and_the_merge_equals_the_local_one(server, models):
    assert [len(server.replicas(name)) for name in ("ingress", "merge", "noun", "verb", "rest")] == [1] * 5
    results = server.post(texts=TEXTS[:20], views=True, beams=2).json()["results"]
    expected = local(models["dadu-thesis"])(TEXTS[:20], views=True, beams=2)
    assert [(result["summary"], result["views"]) for result in results] == [(e.text, asdict(e.views)) for e in expected]


def test_killing_a_view_loses_none_of_1000_requests(server, models):
    assert_survives_a_kill(server, "verb", models["dadu-thesis"])


def test_a_swap_of_three_views_never_mixes_two_models(server, models, other):
    with right_answers_throughout(server, models["dadu-thesis"], other):
        point(server, other)
        server.wait_for(r"serving dadu-thesis \(other\)")


def test_a_damaged_model_is_not_swapped_in(server, models, tmp_path):
    damaged = shutil.copytree(models["dadu"], tmp_path / "damaged")
    (damaged / "rest.safetensors").write_bytes(b"half")
    point(server, damaged)
    server.wait_for(r"still serving dadu-thesis .*rest\.safetensors is missing or damaged")
    assert server.post(text=TEXTS[0]).ok


def test_a_swap_to_lockstep_fails_no_request(server, models, other):
    with right_answers_throughout(server, other, models["dadu"]):
        point(server, models["dadu"])
        server.wait_for(r"serving dadu \(toy-dadu\)")
    eventually(lambda: len(server.replicas()) == 2)


def test_killing_the_merge_loses_none_of_1000_requests(server, models):
    assert_survives_a_kill(server, "merge", models["dadu"])


def test_a_swap_to_a_hugging_face_model_fails_no_request(server, models, vocabulary, tmp_path):
    reference.save_bart(tmp_path / "bart", vocabulary, num_beams=2, max_length=12)
    with right_answers_throughout(server, models["dadu"], tmp_path / "bart"):
        point(server, tmp_path / "bart")
        server.wait_for(r"serving bart ")
    assert "views" not in server.post(text=TEXTS[0], views=True).json()
