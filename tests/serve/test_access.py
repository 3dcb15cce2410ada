from unittest import mock

import pytest

from bq import BqError
from bq.cluster.serving import ingress
from bq.serve.access import check_exposure, is_authorized, key_digest
from bq.serve.config import ServeConfig


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost", "0.0.0.0", "::", "", "localhost.example"])
def test_only_loopback_may_be_open_unasked(host):
    check_exposure(host, b"digest", allow_open=False)
    check_exposure(host, None, allow_open=True)
    if host in ("0.0.0.0", "::", "", "localhost.example"):
        with pytest.raises(BqError, match="needs an API key"):
            check_exposure(host, None, allow_open=False)
    else:
        check_exposure(host, None, allow_open=False)


def test_a_serve_file_with_another_address_and_no_key_starts_no_ingress():
    """Without a server, since the test itself must not listen there."""
    with mock.patch.object(ingress, "listening_host", return_value="0.0.0.0"), pytest.raises(BqError, match="API key"):
        ingress.Ingress.__bases__[0](None, None, ServeConfig(model="m"), None)


def test_a_blank_key_is_no_key_and_a_line_break_is_not_part_of_one(monkeypatch):
    monkeypatch.setenv("BQ_API_KEY", " ")
    assert key_digest() is None
    monkeypatch.setenv("BQ_API_KEY", "key\n")
    assert is_authorized("bearer key", key_digest())
