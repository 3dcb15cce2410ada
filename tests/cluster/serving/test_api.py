"""The HTTP API of one server: a `dadu` model in lockstep, behind a key. The last test stops it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import openai
import pytest
import requests
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from selenium import webdriver
from selenium.webdriver.common.by import By

import bq
from bq.data.limits import MAX_CHARACTERS
from bq.evaluate.faithfulness import check
from bq.serve.gate import MAX_BODY_BYTES
from tests import toy
from tests.cluster.processes import survivors
from tests.cluster.serving.server import SLOW, TEXTS, eventually, serving

pytestmark = pytest.mark.ray

KEY = "correct-horse-battery"
SECRET = "Zanzibar"  # in the documents of failed requests too, and in no log
MAX_QUEUED = 100


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    arguments = models["dadu"], "--max-queued", MAX_QUEUED, "--max-replicas", 1
    with serving(tmp_path_factory.mktemp("serve"), *arguments, BQ_API_KEY=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def local(models):
    return bq.Summarizer.load(models["dadu"], "fp32", "cpu")


def at_once(server, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: server.post(**body), bodies))


@contextmanager
def impatient_client(server, **body):
    """Sends a request, and hangs up at the end of the block."""
    content, address = json.dumps(body).encode(), urlsplit(server.url)
    head = f"POST /v1/summarize HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json"
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"{head}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)
        eventually(lambda: server.metric("bq_queued_documents") == len(body["texts"]))
        yield


def test_http_gives_what_bq_summarize_gives(server, models, tmp_path):
    texts = [*TEXTS[:30], " ".join(TEXTS), "Café 東京 🙂 <mask>"]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"document": text}) + "\n" for text in texts))
    lines = toy.bq("summarize", models["dadu"], tmp_path / "in.jsonl", "--precision", "fp32", env=server.options["env"])
    expected = [json.loads(line) | {"model": "dadu", "fingerprint": "toy-dadu"} for line in lines.stdout.splitlines()]
    expected = [{key: value for key, value in record.items() if key != "id"} for record in expected]
    assert server.post(texts=texts, faithfulness=True).json() == {"results": expected}
    assert [
        response.json() for response in at_once(server, [{"text": text, "faithfulness": True} for text in texts])
    ] == expected
    assert expected[30]["parts"] > 1
    assert "faithfulness" not in server.post(text=texts[0]).json()


def test_blank_documents_and_empty_lists(server):
    results = server.post(texts=[" ", TEXTS[0], ""]).json()["results"]
    assert [result["finish_reason"] for result in results] == ["empty", "stop", "empty"]
    assert server.post(texts=[]).json() == {"results": []}


def test_the_views_say_which_model_wrote_each_word(server):
    result = server.post(text=TEXTS[0], views=True).json()
    spans = result["views"]["spans"]
    assert "".join(span["text"] for span in spans) == result["summary"]
    assert {span["view"] for span in spans} == {"noun", "verb", "rest", None}
    assert all(span["text"].strip() in result["views"][span["view"] or "noun"] for span in spans)


def test_one_bad_request_does_not_fail_its_batch(server):
    bodies = [{"text": text} for text in TEXTS[:15]]
    bodies.insert(7, {"text": SECRET, "max_tokens": 10**6})
    assert [response.status_code for response in at_once(server, bodies)] == [200] * 7 + [422] + [200] * 8


def test_good_null_good(server):
    assert [server.post(text=text).status_code for text in (TEXTS[0], None, TEXTS[0])] == [200, 422, 200]
    assert requests.get(f"{server.url}/healthz").json() == {"status": "ok", "fingerprint": "toy-dadu"}


def test_mixed_settings_give_what_each_gives_alone(server, local):
    settings = [{}, {"beams": 1}, {"max_tokens": 4}, {"min_tokens": 30}, {"min_tokens": 30, "no_repeat_ngram": 1}] * 4
    responses = at_once(server, [{"text": TEXTS[0]} | options for options in settings])
    expected = [local(TEXTS[0], **options).text for options in settings]
    assert [response.json()["summary"] for response in responses] == expected
    assert len(set(expected)) >= 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"text": SECRET + "x" * MAX_CHARACTERS}, "text: String should have at most 2000000 characters"),
        ({"texts": ["x"] * 257}, "texts: List should have at most 256 items"),
        ({"text": SECRET, "beams": 17}, "beams: Input should be less than or equal to 16"),
        ({"text": SECRET, "max_tokens": 5000}, "this model writes at most"),
        ({"text": SECRET, "min_tokens": 9, "max_tokens": 3}, "min_tokens 9 is above max_tokens 3"),
        ({"text": SECRET, "texts": []}, "give either `text`"),
        ({"text": SECRET, "beam": 2}, "beam: Extra inputs are not permitted"),
        ({"texts": [SECRET, 5]}, "texts.1: Input should be a valid string"),
        ({"text": SECRET + "\ud800"}, "text: Input should be a valid string"),
    ],
    ids=range(9),
)
def test_a_bad_request_is_told_its_cause_and_not_its_text(server, body, message):
    response = server.post(**body)
    assert response.status_code == 422
    assert message in response.json()["error"]
    assert SECRET not in response.text


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_refused(server, chunked):
    pieces = [b" " * 2**20] * (MAX_BODY_BYTES // 2**20) + [b"{}"]
    headers = server.headers | {"Content-Type": "application/json"}
    body = iter(pieces) if chunked else b"".join(pieces)
    response = requests.post(f"{server.url}/v1/summarize", body, headers=headers)
    assert (response.status_code, response.json()["error"]) == (413, "the request is larger than the limit of 16 MiB")


def test_a_body_that_is_not_json_is_told_so(server):
    response = requests.post(f"{server.url}/v1/summarize", SECRET, headers=server.headers)
    assert (response.status_code, "Content-Type: application/json" in response.json()["error"]) == (422, True)


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", f"Basic {KEY}", f"Bearer {KEY}x", "Bearer é"])
def test_only_the_key_opens_the_api(server, authorization):
    closed = "POST /v1/summarize", "POST /", "POST /v1/chat/completions", "GET /v1/models", "GET /metrics"
    public = "GET /", "GET /static/page.js", "GET /healthz", "GET /docs", "GET /openapi.json"
    for route in (*closed, *public):
        method, path = route.split()
        response = requests.request(method, server.url + path, headers={"Authorization": authorization})
        assert response.status_code == (401 if route in closed else 200), route


def test_a_full_queue_gives_503_and_a_disconnect_frees_it(server):
    done, disconnects = server.metric("bq_documents_total"), server.metric("bq_requests_total", status="499")
    with impatient_client(server, texts=[SECRET] * MAX_QUEUED, **SLOW):
        refused = server.post(text=TEXTS[0])
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert "the queue is full" in refused.json()["error"]
        assert requests.get(f"{server.url}/healthz").ok
    eventually(lambda: server.metric("bq_requests_total", status="499") == disconnects + 1)
    assert server.metric("bq_queued_documents") == 0
    assert server.metric("bq_documents_total") < done + MAX_QUEUED
    # The replica has dropped the work too: otherwise it would compute for minutes before it got to this.
    (merge,) = server.replicas("merge")
    before = merge.cpu_times().user
    assert server.post(text=TEXTS[0]).ok
    assert merge.cpu_times().user - before < 5


def test_metrics_count_what_happened(server):
    names = {
        "requests": ("bq_requests_total", {"route": "/v1/summarize", "status": "200"}),
        "errors": ("bq_errors_total", {"kind": "4xx"}),
        "timed": ("bq_request_seconds_count", {"route": "/v1/summarize"}),
        "batched": ("bq_batch_size_sum", {}),
        "truncations": ("bq_truncations_total", {}),
        **{kind: ("bq_tokens_total", {"kind": kind}) for kind in ("read", "dropped", "written")},
    }
    before = {key: server.metric(name, **labels) for key, (name, labels) in names.items()}
    results = server.post(texts=[*TEXTS[:15], " ".join(TEXTS)], long_documents="truncate").json()["results"]
    server.post(text=None)
    grown = {key: server.metric(name, **labels) - before[key] for key, (name, labels) in names.items()}
    assert grown.pop("batched") > len(results)  # so some shared a batch
    tokens = {kind: sum(result[f"tokens_{kind}"] for result in results) for kind in ("read", "dropped", "written")}
    assert grown == {"requests": 1, "errors": 1, "timed": 2, "truncations": 1, **tokens}


def test_hugging_faces_client(server, local):
    client = InferenceClient(model=server.url, token=KEY)
    assert client.summarization(TEXTS[0]).summary_text == local(TEXTS[0]).text
    short = client.summarization(TEXTS[0], generate_parameters={"max_new_tokens": 3, "num_beams": 2})
    assert short.summary_text == local(TEXTS[0], max_tokens=3, beams=2).text
    with pytest.raises(HfHubHTTPError, match="more than the model reads"):
        client.summarization(" ".join(TEXTS), truncation="do_not_truncate")
    with pytest.raises(HfHubHTTPError, match="temperature: Extra inputs"):
        client.summarization(TEXTS[0], generate_parameters={"temperature": 2})


def test_openais_client(server, local):
    client, expected = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0), local(TEXTS[0])
    (model,) = client.models.list()
    parts = [{"type": "text", "text": TEXTS[0]}]
    turns = ("system", "Summarize."), ("user", TEXTS[1]), ("assistant", None), ("user", parts)
    request = {"model": model.id, "messages": [{"role": role, "content": content} for role, content in turns]}
    whole = client.chat.completions.create(**request, max_tokens=100_000, temperature=0.7)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected.text, "stop")
    assert (whole.model, whole.usage.total_tokens) == ("dadu", expected.tokens_read + expected.tokens_written)
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", whole.usage)
    assert client.chat.completions.create(**request, max_completion_tokens=2).choices[0].finish_reason == "length"
    with pytest.raises(openai.UnprocessableEntityError) as refused:
        client.chat.completions.create(model="any", messages=request["messages"][:1])
    assert "no user message" in refused.value.body["message"]
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_schemathesis_finds_no_failure(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    options = ["--header", f"Authorization: Bearer {KEY}", "--max-examples", "40", "--seed", "0", "--no-color"]
    failed, answered = server.metric("bq_errors_total", kind="5xx"), server.metric("bq_documents_total")
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert server.metric("bq_errors_total", kind="5xx") == failed
    assert server.metric("bq_documents_total") > answered


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "disable-component-update", f"user-data-dir={tmp_path}"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["no-sandbox"] * (os.geteuid() == 0)]
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_colours_each_word_and_keeps_text_as_text(server, local, browser):
    def element(id):
        return browser.find_element(By.ID, id)

    browser.get(server.url)
    element("text").send_keys(TEXTS[0])
    element("submit").click()
    assert eventually(lambda: element("error").text) == "This server needs its API key."
    element("key").send_keys(KEY)
    element("submit").click()
    expected = local(TEXTS[0], views=True)
    assert eventually(lambda: element("summary").text) == expected.text
    words = element("summary").find_elements(By.TAG_NAME, "span")
    spans = [(span.text.strip(), span.view) for span in expected.views.spans if span.view]
    assert [(word.text, word.get_attribute("class")) for word in words] == spans
    assert len({word.value_of_css_property("background-color") for word in words}) == 3
    assert element("verb").text == expected.views.verb
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {urlsplit(url).netloc for url in loaded} == {urlsplit(server.url).netloc}
    # The toy model cannot write markup, so the page is handed an answer that has some.
    markup = "<img src=x><b>bold</b>"
    views = dict.fromkeys(("noun", "verb", "rest"), markup) | {"spans": [{"text": markup, "view": "noun"}]}
    for answer in ({"summary": markup}, {"views": views}):
        browser.execute_script("show(arguments[0], 1)", answer | {"model": markup})
        assert (element("summary").text, browser.find_elements(By.CSS_SELECTOR, "img, b")) == (markup, [])
    spans = [{"text": "🙂 It met", "view": "rest"}, {"text": " Ana Berg today", "view": "noun"}]
    checked = asdict(check("🙂 It met Ana Berg today", "It met nobody."))
    browser.execute_script("show(arguments[0], 1)", {"views": views | {"spans": spans}, "faithfulness": checked})
    assert [mark.text for mark in element("summary").find_elements(By.TAG_NAME, "mark")] == ["Ana Berg"]
    assert (element("summary").text, element("warning").text) == (
        "🙂 It met Ana Berg today",
        "Not in the document: Ana Berg.",
    )


def test_everything_listens_on_loopback(server):
    connections = [each for process in survivors(server.options) for each in process.net_connections()]
    addresses = {each.laddr.ip.removeprefix("::ffff:") for each in connections if each.status == "LISTEN"}
    assert addresses
    assert all(ip_address(address).is_loopback for address in addresses)


def test_sigterm_finishes_running_requests_and_leaves_no_process_and_no_text_in_logs(server):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.post, texts=[SECRET] * 100, min_tokens=150, max_tokens=150)
        eventually(lambda: server.metric("bq_queued_documents"))
        server.process.send_signal(signal.SIGTERM)
        assert len(running.result().json()["results"]) == 100
    assert server.process.wait(60) == 0
    assert survivors(server.options) == []
    said = [line.split()[0] for line in server.output().splitlines()]
    assert said == ["starting", "summarizing", "serving", "stopping"]
    logs = [path for path in (server.options["cwd"] / "logs").rglob("*") if path.is_file()]
    assert any("merge" in path.name for path in logs)
    private = [word.encode() for word in (SECRET, KEY, TEXTS[0][:30], "shipment")]
    assert [path.name for path in logs if any(word in path.read_bytes() for word in private)] == []
