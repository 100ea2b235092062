"""pyarrow's clients for S3 and GCS, and their errors in words."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from urllib.parse import parse_qsl

from ..environment import environment
from ..errors import TextmillError, TransientError, suggest

SCHEMES = {"s3": "s3", "gs": "gs", "gcs": "gs"}
# Says where the stores are, and holds no secret. The nodes of a cluster are told the same.
ADDRESS_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
    "STORAGE_EMULATOR_HOST",
)
_OPTIONS = ("endpoint_override", "scheme", "region", "anonymous")
_PATIENCE_SECONDS = 15
_CONNECTING = threading.Lock()

_REFUSED = r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|PERMISSION_DENIED|UNAUTHENTICATED|s 40[13]"
_ROLE_ADVICE = (
    " A profile's role_arn is not assumed. For that, use a second profile with "
    "`credential_process = aws configure export-credentials --profile NAME`."
)
_PASSING = (
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTL|UNAVAILABLE|TIMEOUT|INTERNAL|DEADLINE|status 5\d\d"
)


def file_system(scheme: str, bucket: str, query: str) -> Any:
    """One client for each bucket, for as long as the environment stays the same."""
    names = (*ADDRESS_VARIABLES, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE")
    with _CONNECTING:
        return _connect(scheme, bucket, query, tuple(map(os.environ.get, names)))


@cache
def _connect(scheme: str, bucket: str, query: str, _: object) -> Any:
    options = dict(parse_qsl(query))
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise TextmillError(
            f"{scheme}://{bucket}: unknown option {unknown[0]!r}. {suggest(unknown[0], _OPTIONS)}"
        )
    variables = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    named = _first(*variables) if scheme == "s3" else _first("STORAGE_EMULATOR_HOST")
    protocol, _, host = (options.get("endpoint_override") or named).rpartition("://")
    common = {
        "anonymous": options.get("anonymous", "").lower() in ("true", "1"),
        "endpoint_override": host.rstrip("/") or None,
        "scheme": protocol or options.get("scheme", "https"),
    }
    return _s3(bucket, options, common) if scheme == "s3" else _gcs(common)


def _s3(bucket: str, options: dict[str, str], common: dict[str, Any]) -> Any:
    from pyarrow import fs

    connect = partial(
        fs.S3FileSystem,
        **common,
        connect_timeout=_PATIENCE_SECONDS,
        request_timeout=4 * _PATIENCE_SECONDS,
        allow_delayed_open=True,  # a small object then takes one request, and not three
    )
    # A new client asks the cloud's metadata address for a region and a role, even if it has keys.
    told = common["endpoint_override"] or common["anonymous"] or _first("AWS_ACCESS_KEY_ID")
    disabled = _first("AWS_EC2_METADATA_DISABLED") or ("true" if told else "false")
    with environment(AWS_EC2_METADATA_DISABLED=disabled):
        if region := options.get("region"):
            return connect(region=region)
        if not (region := _first("AWS_REGION", "AWS_DEFAULT_REGION")):
            is_amazon = not common["endpoint_override"]
            return connect(region=fs.resolve_s3_region(bucket) if is_amazon else "us-east-1")
        client = connect(region=region)
        elsewhere = _other_region(client, bucket)
        return connect(region=elsewhere) if elsewhere else client


def _other_region(client: Any, bucket: str) -> str:
    """The variables name the user's own region, and Arrow follows no redirect to the bucket's."""
    try:
        client.get_file_info(bucket)
    except OSError as error:
        if located := re.search(r"bucket is located in '([\w-]+)'", str(error)):
            return located[1]
        if re.search(_PASSING, str(error)):
            raise
    return ""


def _gcs(common: dict[str, Any]) -> Any:
    from datetime import timedelta

    from pyarrow import fs

    if common["endpoint_override"] and not _first("GOOGLE_APPLICATION_CREDENTIALS"):
        common["anonymous"] = True  # else the client would ask the metadata address for a token
    return fs.GcsFileSystem(**common, retry_time_limit=timedelta(seconds=_PATIENCE_SECONDS))


def _first(*variables: str) -> str:
    return next(filter(None, map(os.environ.get, variables)), "")


@contextmanager
def explained(url: str) -> Iterator[None]:
    """Errors of the store name the URL and a remedy. A missing object stays as on a disk."""
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, ArrowException) as error:
        text = str(error)
        said = re.search(r"AWS Error.*|google::cloud::Status.*", text, re.DOTALL)
        if "Empty path component" in text:
            raise TextmillError(
                f"{url}: an object with // in its name cannot be read. Rename it, or name the "
                "others with a glob."
            ) from None
        if re.search(r"NO_SUCH_BUCKET|Bucket .* not found|bucket does not exist", text):
            raise TextmillError(f"{url}: there is no such bucket. Create it first.") from None
        if isinstance(error, FileNotFoundError) or not said:
            raise
        cause = " ".join(said[0].split())[:300].rstrip(".")
        if re.search(_REFUSED, cause):
            advice = _ROLE_ADVICE if url.startswith("s3:") and _first("AWS_PROFILE") else ""
            raise TextmillError(
                f"{url}: access was refused. Check the credentials in the environment ({cause})."
                + advice
            ) from None
        if re.search(_PASSING, cause):
            raise TransientError(f"{url}: the store did not answer ({cause}).") from None
        raise TextmillError(f"{url}: {cause}.") from None
