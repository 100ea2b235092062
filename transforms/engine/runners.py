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
from .pool import feed, pass_on_interruption, unlabelled
from .steps import Gather, StageTransform

_OURS = re.compile(r"errors\.(TextmillError|TransientError): (.*?)(?: \[while running.*)?$", re.M)


def run_on_runner(
    options: Sequence[str], stage: StageTransform, *inputs: Sequence[Part]
) -> list[Part]:
    """A runner hands back nothing, so the pipeline ends by listing its output in the store."""
    name = stage.name
    listing = stage.store.root / name / "receipts" / f"{stage.store.artifact}-output.json"
    listing.unlink(missing_ok=True)
    try:
        with _cancellable_pipeline(_parse(options)) as pipeline:
            parts = feed(pipeline, inputs) | name >> stage | "Gather output" >> Gather()
            _ = parts | beam.Map(lambda parts: Manifest(name, "", {}, {}, parts).write(listing))
    except TextmillError as error:
        raise unlabelled(error) from None
    except Exception as error:
        pass_on_interruption(error)
        logging.getLogger(__name__).exception("The pipeline of %s failed", name)
        if ours := _OURS.search(str(error)):  # as text, in the traceback of a distant worker
            raise (TransientError if ours[1] == "TransientError" else TextmillError)(
                ours[2]
            ) from None
        cause = str(error).strip().rpartition("\n")[2][:300] or type(error).__name__
        raise TextmillError(
            f"{name}: Beam's runner failed: {cause.rstrip('.')}. Check compute.beam. The whole "
            "error is in the workspace's logs/textmill.log."
        ) from None
    if not (output := Manifest.read(listing)):
        raise TextmillError(
            f"{name}: the runner's workers wrote where this machine cannot see. "
            f"{stage.store.root} must be in a bucket, or on a disk that they all share."
        )
    listing.unlink()
    marks = stage.store.marks(name)
    stage.store.used = {mark.name.replace(",", "/") for mark in children(marks)}
    remove_folder(marks)
    return output.parts


@contextmanager
def _cancellable_pipeline(options: PipelineOptions) -> Iterator[beam.Pipeline]:
    """A job that outlived its run would go on writing to a workspace that is no longer locked."""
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


def _parse(arguments: Sequence[str]) -> PipelineOptions:
    try:
        options = PipelineOptions(list(arguments))
        options.get_all_options()
    except SystemExit:  # argparse has said why
        raise TextmillError("compute.beam: Beam does not accept these options.") from None
    standard = options.view_as(StandardOptions)
    if str(standard.runner).lower() in ("direct", "directrunner"):  # it would download a runner
        standard.runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
    return options
