"""The API key, and where a server may listen without one. Only the key's digest leaves the environment."""

import hashlib
import hmac
import os
from contextlib import suppress
from ipaddress import ip_address

from bq.errors import BqError

KEY_VARIABLE = "BQ_API_KEY"


def key_digest() -> bytes | None:
    key = os.environb.get(KEY_VARIABLE.encode(), b"").strip()
    return hashlib.sha256(key).digest() if key else None


def is_authorized(header: str, digest: bytes) -> bool:
    scheme, _, key = header.encode("latin-1").partition(b" ")  # the header's own bytes
    return hmac.compare_digest(hashlib.sha256(key.strip()).digest(), digest) and scheme.lower() == b"bearer"


def check_exposure(host: str, digest: bytes | None, allow_open: bool) -> None:
    loopback = host == "localhost"
    with suppress(ValueError):
        loopback = ip_address(host).is_loopback
    if not (loopback or digest or allow_open):
        raise BqError(
            f"listening on {host or 'every address'} needs an API key: set {KEY_VARIABLE}, "
            "or ask for an open server with --allow-open (in a Serve file, allow_open: true)"
        )
