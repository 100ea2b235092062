"""A changed file that cannot be read keeps the documents that the workspace has of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import File, Part
from ...schemas.workspace.ledger import UnreadableFile
from ..engine.store import PartWriter, Unkeyed
from ..text.kernels.arrays import column, numbers, pc
from .exclusions import CHANGED_BY_STEPS, Exclusions


@dataclass(frozen=True)
class LastGood(Unkeyed):
    """For each source path, the partitions of the last `documents` artifact that have its rows."""

    partitions: Mapping[str, Sequence[Part]]

    @classmethod
    def of(cls, paths: Sequence[str], partitions: Sequence[Part]) -> "LastGood":
        if not paths:
            return cls({})
        by_path: dict[str, list[Part]] = {}
        for part in partitions:
            sources = part.columns("documents", "source")["source"].unique().to_pylist()
            for path in set(paths).intersection(sources):
                by_path.setdefault(path, []).append(part.only("documents", "links", "redirects"))
        return cls(by_path)


def copy_last_good(
    file: UnreadableFile, exclusions: Exclusions, last_good: LastGood, out: PartWriter
) -> Iterator[Part]:
    """Gives partitions as parsing would. What has been excluded since loses its text."""
    for index, part in enumerate(last_good.partitions[file.path]):
        stored = part.table("documents")
        lines = numbers(stored, "line")
        is_of_file = np.asarray(pc.equal(stored["source"].cast(pa.string()), file.path), bool)
        is_of_file &= (lines >= file.pieces[0].line) & (lines < file.end_line)
        rows = np.flatnonzero(is_of_file)
        if not len(rows):
            continue
        documents = stored.take(rows)
        is_excluded = exclusions.mask(documents)
        is_excluded |= numbers(documents, "listed") == Split.EXCLUDED
        files = _write_documents(documents, file.path, is_excluded, out)
        if "links" in part.files:
            files |= _write_links(part, rows, is_excluded, out)
        counters = {
            "files": int(index == 0 and not file.pieces[0].start),
            "documents": len(rows),
            "bytes": int(numbers(documents, "size")[~is_excluded].sum()),
        }
        if "source_hash" in documents.column_names:
            is_changed = pc.not_equal(documents["hash"], documents["source_hash"])
            counters[CHANGED_BY_STEPS] = pc.sum(is_changed).as_py()
        if is_excluded.any():
            counters[Split.EXCLUDED.label] = int(is_excluded.sum())
        yield Part(file.batch, file.path, index, files, counters, origin=file.origin)


def _write_documents(
    documents: pa.Table, path: str, is_excluded: np.ndarray, out: PartWriter
) -> dict[str, File]:
    columns: dict[str, object] = {name: column(documents, name) for name in documents.column_names}
    columns["source"] = pa.DictionaryArray.from_arrays(np.zeros(len(documents), np.int32), [path])
    columns["listed"] = np.where(
        is_excluded, np.uint8(Split.EXCLUDED), numbers(documents, "listed")
    )
    for name, blank in (("title", None), ("detail", None), ("text", "")):
        # Built anew, since Arrow may keep the bytes behind a value that it only marks as null.
        values = zip(documents[name].to_pylist(), is_excluded, strict=True)
        columns[name] = [blank if excluded else value for value, excluded in values]
    return out.table("documents", documents.schema, *columns.values())


def _write_links(
    part: Part, rows: np.ndarray, is_excluded: np.ndarray, out: PartWriter
) -> dict[str, File]:
    """Writes the links and redirects of the wiki pages that are copied, under their new rows."""
    links = part.table("links")
    links = links.filter(np.isin(numbers(links, "document"), rows[~is_excluded]))
    renumbered = pa.array(np.searchsorted(rows, numbers(links, "document")), pa.int64())
    links = links.set_column(0, "document", renumbered)
    titles = column(part.table("documents"), "title").take(rows[~is_excluded])
    redirects = part.table("redirects")
    redirects = redirects.filter(pc.is_in(redirects["title"], titles.cast(pa.large_string())))
    return out.whole("links", links) | out.whole("redirects", redirects)
