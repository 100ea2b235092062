"""Creates pyarrow's clients for S3 and GCS, and turns their errors into readable ones."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ..environment import environment
from ..errors import TextmillError, TransientError, suggest

SCHEMES = {"s3": "s3", "gs": "gs", "gcs": "gs"}
# These say where the stores are, and hold no secret. They are passed on to a cluster's nodes.
ADDRESS_VARIABLES = (
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
    "STORAGE_EMULATOR_HOST",
)
_CREDENTIAL_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE")
_URL_OPTIONS = ("endpoint_override", "scheme", "region", "anonymous")
_TIMEOUT_SECONDS = 15
_CONNECT_LOCK = threading.Lock()

_ACCESS_ERROR = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|PERMISSION_DENIED|UNAUTHENTICATED|s 40[13]"
)
_TRANSIENT_ERROR = re.compile(
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTL|UNAVAILABLE|TIMEOUT|INTERNAL|DEADLINE|status 5\d\d"
)
_ROLE_ADVICE = (
    " A profile's role_arn is not assumed. For that, use a second profile with "
    "`credential_process = aws configure export-credentials --profile NAME`."
)


class _Endpoint(NamedTuple):
    """The arguments that pyarrow's S3 and GCS clients have in common."""

    anonymous: bool
    endpoint_override: str | None
    scheme: str


def file_system(scheme: str, bucket: str, query: str) -> Any:
    """Returns the bucket's client, which is reused for as long as the environment is unchanged."""
    variables = (*ADDRESS_VARIABLES, *_CREDENTIAL_VARIABLES)
    with _CONNECT_LOCK:
        return _connect(scheme, bucket, query, tuple(map(os.environ.get, variables)))


@cache
def _connect(scheme: str, bucket: str, query: str, _cache_key: object) -> Any:
    options = dict(parse_qsl(query))
    for name in options:
        if name not in _URL_OPTIONS:
            raise TextmillError(
                f"{scheme}://{bucket}: unknown option {name!r}. {suggest(name, _URL_OPTIONS)}"
            )
    if scheme == "s3":
        endpoint = _endpoint(options, _first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
        return _connect_s3(bucket, endpoint, options.get("region"))
    return _connect_gcs(_endpoint(options, _first_set("STORAGE_EMULATOR_HOST")))


def _endpoint(options: dict[str, str], default_address: str) -> _Endpoint:
    address = options.get("endpoint_override") or default_address
    protocol, _, host = address.rpartition("://")
    return _Endpoint(
        anonymous=options.get("anonymous", "").lower() in ("true", "1"),
        endpoint_override=host.rstrip("/") or None,
        scheme=protocol or options.get("scheme", "https"),
    )


def _connect_s3(bucket: str, endpoint: _Endpoint, region: str | None) -> Any:
    from pyarrow import fs

    connect = partial(
        fs.S3FileSystem,
        **endpoint._asdict(),
        connect_timeout=_TIMEOUT_SECONDS,
        request_timeout=4 * _TIMEOUT_SECONDS,
        allow_delayed_open=True,  # a small object then takes one request, and not three
    )
    # A new client asks the cloud's metadata address for a region and a role, even if it has keys.
    is_configured = (
        endpoint.endpoint_override or endpoint.anonymous or _first_set("AWS_ACCESS_KEY_ID")
    )
    disabled = _first_set("AWS_EC2_METADATA_DISABLED") or ("true" if is_configured else "false")
    with environment(AWS_EC2_METADATA_DISABLED=disabled):
        if region:
            return connect(region=region)
        users_region = _first_set("AWS_REGION", "AWS_DEFAULT_REGION")
        if not users_region:
            is_amazon = not endpoint.endpoint_override
            return connect(region=fs.resolve_s3_region(bucket) if is_amazon else "us-east-1")
        client = connect(region=users_region)
        bucket_region = _redirected_region(client, bucket)
        return connect(region=bucket_region) if bucket_region else client


def _redirected_region(client: Any, bucket: str) -> str | None:
    """Returns the bucket's region if it is not the client's, since Arrow follows no redirect."""
    try:
        client.get_file_info(bucket)
    except OSError as error:
        if redirect := re.search(r"bucket is located in '([\w-]+)'", str(error)):
            return redirect[1]
        if _TRANSIENT_ERROR.search(str(error)):
            raise
    return None


def _connect_gcs(endpoint: _Endpoint) -> Any:
    from pyarrow import fs

    if endpoint.endpoint_override and not _first_set("GOOGLE_APPLICATION_CREDENTIALS"):
        # The client would otherwise ask the metadata address for a token.
        endpoint = endpoint._replace(anonymous=True)
    retry_time_limit = timedelta(seconds=_TIMEOUT_SECONDS)
    return fs.GcsFileSystem(**endpoint._asdict(), retry_time_limit=retry_time_limit)


def _first_set(*variables: str) -> str:
    """Returns the value of the first of these environment variables that is not empty."""
    return next(filter(None, map(os.environ.get, variables)), "")


@contextmanager
def explaining_store_errors(url: str) -> Iterator[None]:
    """Adds the URL and a remedy to the store's errors. `FileNotFoundError` passes unchanged."""
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, ArrowException) as error:
        if explanation := _explanation(error, url):
            raise explanation from None
        raise


def _explanation(error: Exception, url: str) -> TextmillError | None:
    message = str(error)
    if "Empty path component" in message:
        return TextmillError(
            f"{url}: an object with // in its name cannot be read. Rename it, or name the "
            "others with a glob."
        )
    if re.search(r"NO_SUCH_BUCKET|Bucket .* not found|bucket does not exist", message):
        return TextmillError(f"{url}: there is no such bucket. Create it first.")
    store_message = re.search(r"AWS Error.*|google::cloud::Status.*", message, re.DOTALL)
    if isinstance(error, FileNotFoundError) or not store_message:
        return None
    cause = " ".join(store_message[0].split())[:300].rstrip(".")
    if _ACCESS_ERROR.search(cause):
        advice = _ROLE_ADVICE if url.startswith("s3:") and _first_set("AWS_PROFILE") else ""
        return TextmillError(
            f"{url}: access was refused. Check the credentials in the environment ({cause})."
            + advice
        )
    if _TRANSIENT_ERROR.search(cause):
        return TransientError(f"{url}: the store did not answer ({cause}).")
    return TextmillError(f"{url}: {cause}.")
