"""Lets a training at a lower rate go on from the checkpoints of one that diverged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...schemas.errors import DivergedError
from ...schemas.storage.atomic import read_json, write_json
from ...schemas.storage.paths import children
from ...trainers.job import Job

RECORD = "diverged.json"


@contextmanager
def after_any_divergence(job: Job, key: str) -> Iterator[Job]:
    """`key` is the same for all jobs that differ only in their rate."""
    rate = getattr(job.settings, "rate", None)
    by_rate = {}
    for folder in children(job.folder.parent):
        if rate and (folder / RECORD).exists():
            record = read_json(folder / RECORD)
            if record["key"] == key and record["rate"] > rate:
                by_rate[record["rate"]] = folder
    try:
        yield replace(job, diverged=by_rate[min(by_rate)]) if by_rate else job
    except DivergedError:
        if rate:
            write_json(job.folder / RECORD, {"key": key, "rate": rate})
        raise
