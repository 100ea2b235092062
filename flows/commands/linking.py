"""`textmill link`, and `textmill evaluate` for a linker."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...schemas.config.labels import LabelFileOptions, check_offset_rules
from ...schemas.errors import TextmillError
from ...schemas.workspace.workspace import Workspace
from ...trainers.loading import load_linker
from ..cli.printing import print_json, print_remarks, print_table
from ..cli.row_printing import print_rows
from ..report.task_formatting import ERROR_HEADERS, SCORE_LABELS, error_rows

if TYPE_CHECKING:
    from ...transforms.text.linking.linker import Linker

_MARKED = re.compile(r"\[\[(.+?)\]\]", re.DOTALL)


def open_linker(path: str) -> "Linker":
    """Opens the linker that a model carries, or that of a workspace's `mentions` stage."""
    from ...trainers.knowledge.linker.opening import open_linker as open_part
    from ...transforms.text.linking.config import RERANKER_PREFIX, with_network

    workspace = Workspace(path)
    stages = workspace.read_state().stages
    if not stages:
        return load_linker(path)
    linked = [
        record
        for _, record in sorted(stages.items())
        if record.stage == "mentions" and "entities" in record.inputs
    ]
    if not linked:
        raise TextmillError(f"{path} has no linker. Give its recipe `knowledge`, and run it.")
    part = workspace.manifest(linked[0].path).parts[0]
    if reranker := linked[0].input_paths.get("reranker"):  # 0.1.0 stored it only there
        part = with_network(part, workspace.manifest(reranker).parts[0], RERANKER_PREFIX)
    return open_part(part)


def print_links(path: str, text: str, is_marked: bool, as_json: bool) -> None:
    spans = None
    if is_marked:
        text, spans = _without_marks(text)
    links = open_linker(path).link(text, spans)
    print_rows((link._asdict() for link in links), as_json)
    if not (links or as_json):
        print("No mention was found.")


def _without_marks(text: str) -> tuple[str, list[tuple[int, int]]]:
    """A text without any marks is one span."""
    spans = []
    for index, match in enumerate(_MARKED.finditer(text)):
        start = match.start() - len("[[]]") * index
        spans.append((start, start + len(match[1])))
    if not (spans or text.strip()):
        raise TextmillError("The text is empty, so it has no span to link.")
    return _MARKED.sub(r"\1", text), spans or [(0, len(text.rstrip()))]


def print_link_scores(
    linker: "Linker", files: Sequence[str], label_options: Mapping[str, Any], as_json: bool
) -> None:
    from ...transforms.text.labelled import read_examples
    from ...transforms.text.labelled.files import Remarks
    from ...transforms.text.linking.scoring import check_ids, evaluate_linker

    remarks = Remarks()
    check_offset_rules(label_options.get("offsets", ()))
    options = LabelFileOptions(kind="link", **label_options)
    examples = read_examples(files, options, remarks)
    remarks.notes += check_ids(examples, linker, "these files")
    scores, errors = evaluate_linker(linker, examples)
    if as_json:
        print_json(scores | {"errors": errors})
    else:
        mentions = sum(bool(ids) for example in examples for *_, ids in example["links"])
        counts = [("documents", f"{len(examples):,}"), ("labelled mentions", f"{mentions:,}")]
        print_table([*counts, *((SCORE_LABELS[name], f"{scores[name]:.1%}") for name in scores)])
        if errors:
            print()
            print_table(error_rows(errors), ERROR_HEADERS)
    print_remarks(remarks.lines())
