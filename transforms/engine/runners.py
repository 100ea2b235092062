"""Runs a whole stage on the runner that Beam's own options name, such as Flink or Dataflow."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.runner import PipelineState

from ...schemas.errors import TextmillError, TransientError
from ...schemas.storage.paths import children, remove_folder
from ...schemas.workspace.artifacts import Manifest, Part
from .steps import Gather, StageTransform, feed
from .store import CACHE_FOLDER

# One of textmill's errors, as it reads in the traceback that a remote worker reports.
_REMOTE_ERROR = re.compile(
    r"errors\.(?P<type>TextmillError|TransientError): (?P<message>.*?)(?: \[while running.*)?$",
    re.MULTILINE,
)


def run_on_runner(
    options: Sequence[str], stage: StageTransform, *inputs: Sequence[Part]
) -> list[Part]:
    """A runner returns no elements, so the pipeline ends by listing its output in the store."""
    name = stage.name
    store = stage.store
    listing = store.root / name / CACHE_FOLDER / f"{store.artifact}-output.json"
    listing.unlink(missing_ok=True)

    def write_listing(parts: list[Part]) -> None:
        Manifest(name, key="", settings={}, inputs={}, parts=parts).write(listing)

    try:
        with _cancellable_pipeline(_parse_options(options)) as pipeline:
            parts = feed(pipeline, inputs) | name >> stage | "Gather output" >> Gather()
            _ = parts | "List output" >> beam.Map(write_listing)
    except TextmillError as error:
        # Beam appends the name of the transform to the message.
        raise type(error)(str(error).partition(" [while running")[0]) from None
    except Exception as error:
        # Beam turns Ctrl-C, or whatever else a signal raises in a DoFn, into a RuntimeError.
        if error.__context__ and not isinstance(error.__context__, Exception):
            raise error.__context__ from None
        logging.getLogger(__name__).exception("The pipeline of %s failed", name)
        raise _explain_failure(name, error) from None

    output = Manifest.read(listing)
    if not output:
        raise TextmillError(
            f"{name}: the runner's workers wrote where this machine cannot see. "
            f"{store.root} must be in a bucket, or on a disk that they all share."
        )
    listing.unlink()
    markers = store.usage_markers(name)
    store.used = {marker.name.replace(",", "/") for marker in children(markers)}
    remove_folder(markers)
    return output.parts


def _explain_failure(stage: str, error: Exception) -> TextmillError:
    if remote := _REMOTE_ERROR.search(str(error)):
        error_type = TransientError if remote["type"] == "TransientError" else TextmillError
        return error_type(remote["message"])
    last_line = str(error).strip().rpartition("\n")[2]
    cause = last_line[:300] or type(error).__name__
    return TextmillError(
        f"{stage}: Beam's runner failed: {cause.rstrip('.')}. Check compute.beam. The whole "
        "error is in the workspace's logs/textmill.log."
    )


@contextmanager
def _cancellable_pipeline(options: PipelineOptions) -> Iterator[beam.Pipeline]:
    """Cancels the job on an error, or it would keep writing to a workspace that is not locked."""
    pipeline = beam.Pipeline(options=options)
    try:
        with pipeline:
            yield pipeline
    except BaseException:
        job = getattr(pipeline, "result", None)  # once it has been submitted
        try:
            if job and not PipelineState.is_terminal(job.state):
                job.cancel()
        except Exception:
            logging.getLogger(__name__).exception("Beam's job could not be cancelled")
        raise


def _parse_options(arguments: Sequence[str]) -> PipelineOptions:
    try:
        options = PipelineOptions(list(arguments))
        options.get_all_options()
    except SystemExit:  # argparse has said why
        raise TextmillError("compute.beam: Beam does not accept these options.") from None
    standard = options.view_as(StandardOptions)
    if str(standard.runner).lower() in ("direct", "directrunner"):  # it would download a runner
        standard.runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    return options
