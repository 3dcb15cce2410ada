"""Objects on S3, through boto3, which brings the credential chain and custom endpoints.

An object counts as absent only if the server says so. A failure never looks like a missing checkpoint.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

from bq.errors import BqError
from bq.storage.patience import OutageError, patiently

CAUSES = {
    "NoSuchBucket": "the bucket does not exist",
    "InvalidAccessKeyId": "the server does not know the access key",
    "SignatureDoesNotMatch": "the secret key is wrong",
    "ExpiredToken": "the credentials have expired",
    "AccessDenied": "access is denied",
    "403": "access is denied, or the credentials are wrong",  # the answer to HEAD has no body that could say more
}
PASSING = {"RequestTimeout", "QuotaExceeded", "429"}


class ConflictError(BqError):
    """A conditional write found the object changed."""


@dataclass
class Connection:
    client: Any
    works: bool = False  # only then is a failure waited out, so that a wrong endpoint is reported at once


@cache
def _connect(settings: tuple[tuple[str, str], ...]) -> Connection:
    import boto3  # a fifth of a second, which local runs are spared
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=32)
    try:
        return Connection(boto3.Session().client("s3", config=config))
    except BotoCoreError as error:
        raise _explained(error, "cannot use S3") from None
    except ValueError:
        raise BqError("the S3 endpoint is not a URL like https://HOST:PORT; check AWS_ENDPOINT_URL") from None


@dataclass(frozen=True, order=True)
class S3Path:
    """With the same names as `Path`, where that has the operation."""

    bucket: str
    key: str = ""

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> S3Path:
        return S3Path(self.bucket, self._prefix + name)

    @property
    def parent(self) -> S3Path:
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def address(self) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key}

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    def resolve(self) -> S3Path:
        return self

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        try:
            return bool(self.key and self.request("read", lambda s3: s3.head_object(**self.address)))
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        page = self.request("list", lambda s3: s3.list_objects_v2(Bucket=self.bucket, Prefix=self._prefix, MaxKeys=1))
        return bool(page.get("Contents"))

    def read_bytes(self) -> bytes:
        return self.request("read", lambda s3: s3.get_object(**self.address)["Body"].read())

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        """A copy in a temporary file, which has no name and so cannot be left behind."""

        def download(s3: Any) -> IO[bytes]:
            body, file = s3.get_object(**self.address)["Body"], tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(body, file, 2**20)
            file.seek(0)
            return file

        return self.request("read", download)

    def download(self, target: Path) -> None:
        self.request("read", lambda s3: s3.download_file(self.bucket, self.key, str(target)))

    def upload(self, source: Path | S3Path) -> None:
        """The object appears whole or not at all."""

        def send(s3: Any) -> None:
            if isinstance(source, S3Path):
                return s3.copy(source.address, self.bucket, self.key)
            with source.open("rb") as file:
                s3.upload_fileobj(file, self.bucket, self.key)

        self.request("write", send)

    def unlink(self, missing_ok: Literal[True]) -> None:
        self.request("delete", lambda s3: s3.delete_object(**self.address))

    def entries(self, recursive: bool) -> Iterator[tuple[str, int]]:
        """The name and size of each object below. Unless `recursive`, a folder is one entry."""
        query = {"Bucket": self.bucket, "Prefix": self._prefix} | ({} if recursive else {"Delimiter": "/"})
        for page in self.request("list", lambda s3: list(s3.get_paginator("list_objects_v2").paginate(**query))):
            yield from ((each["Prefix"][len(self._prefix) : -1], 0) for each in page.get("CommonPrefixes", ()))
            files = (each for each in page.get("Contents", ()) if not each["Key"].endswith("/"))
            yield from ((each["Key"][len(self._prefix) :], each["Size"]) for each in files)

    def request[T](self, verb: str, send: Callable[[Any], T], wait: bool = True) -> T:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        connection = _connect(tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))))

        def attempt() -> T:
            try:
                return send(connection.client)
            except (Boto3Error, BotoCoreError, ClientError) as error:
                raise _explained(error, f"cannot {verb} {self}") from None

        try:
            result = patiently(attempt) if wait and connection.works else attempt()
        except OutageError:
            connection.works &= not wait  # after one wait in vain, the clean-up does not wait again
            raise
        connection.works = True
        return result


def _explained(error: Exception, failure: str) -> Exception:
    from boto3.exceptions import RetriesExceededError
    from botocore import exceptions

    text = re.sub(r"(?<=://)[^/\s]*@", "", " ".join(str(error).split()))  # an endpoint may hold a password
    if isinstance(error, exceptions.NoCredentialsError):
        return BqError(f"{failure}: there are no AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID, or use a role")
    if not isinstance(error, exceptions.ClientError):
        network = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError
        return (OutageError if isinstance(error, (*network, RetriesExceededError)) else BqError)(f"{failure}: {text}")
    code, status = error.response["Error"].get("Code", ""), error.response["ResponseMetadata"]["HTTPStatusCode"]
    if code in ("NoSuchKey", "404"):
        return FileNotFoundError(f"{failure}: there is no such object")
    kind = OutageError if status >= 500 or code in PASSING else ConflictError if status in (409, 412) else BqError
    return kind(f"{failure}: {CAUSES.get(code, text)}")
