"""The table of label formats, and the function that reads a task's files with it."""

from collections.abc import Callable, Iterable, Sequence

from ....schemas.config.tasks import LabelFileOptions
from ....schemas.errors import TextmillError
from ....schemas.plugins import explaining_plugin_errors, is_reference
from ....schemas.plugins.settings import load_declaration
from ....schemas.sources.listing import files_at
from .files import Example, LabelledFile, Remarks
from .formats.aligned import read_aligned
from .formats.answers import read_questions
from .formats.classes import read_classes, resolve_rejections
from .formats.clusters import read_clusters
from .formats.mentions import read_relations, read_types
from .formats.tags import read_tags
from .formats.trees import read_trees
from .tools import doccano, plain_records

# These read one file at a time. `seq2seq` is not listed, because its files may come in pairs.
READERS: dict[str, Callable[[LabelledFile], Iterable[Example]]] = {
    "classify": read_classes,
    "tag": read_tags,
    "qa": read_questions,
    "coref": read_clusters,
    "relation": read_relations,
    "typing": read_types,
    "parse": read_trees,
}


def files_of(paths: Sequence[str]) -> list[str]:
    return [str(file) for path in paths for file in files_at(path, (), "tasks")]


def open_labelled(
    path: str, settings: LabelFileOptions, remarks: Remarks, labelled: bool
) -> LabelledFile:
    return LabelledFile(path, settings, remarks, labelled, plain_records)


def read_examples(
    paths: Sequence[str], settings: LabelFileOptions, remarks: Remarks, labelled: bool = True
) -> list[Example]:
    """With `labelled=False`, as for prediction, labels are not read and no example is dropped."""
    files = [open_labelled(path, settings, remarks, labelled) for path in files_of(paths)]
    examples = _read_files(files, settings)
    if settings.label_format == "classify" and labelled:
        examples = list(resolve_rejections(examples, remarks))
    if not examples:
        message = f"There are no examples in {', '.join(paths)}."
        raise TextmillError(" ".join([message, *remarks.lines()]))
    return examples


def _read_files(files: list[LabelledFile], settings: LabelFileOptions) -> list[Example]:
    user_reader = None
    if is_reference(settings.kind):
        user_reader = load_declaration("kind", settings.kind).read
    if user_reader:
        with explaining_plugin_errors(settings.kind):
            return [example for file in files for example in file.read_with(user_reader)]
    if settings.label_format == "seq2seq":
        return list(read_aligned(files))
    by_file = {file: file.read_with(READERS[settings.label_format]) for file in files}
    doccano.drop_blank_copies({file: by_file[file] for file in files if file.tool == "doccano"})
    return [example for file in files for example in by_file[file]]
