"""From labelled files to examples: plain dicts, each with a `text`. A kind is a line in `READERS`.

A span is a start and an end that count characters. `words` is the spans of a text's words.
"""

from collections.abc import Callable, Iterator, Sequence

from ....schemas.config.tasks import Labelling
from ....schemas.errors import TextmillError
from ....schemas.plugins import blaming, is_reference
from ....schemas.plugins.settings import load_declaration
from ....schemas.sources.listing import files_at
from .aligned import read_aligned
from .answers import read_questions
from .classes import read_classes, resolve_rejections
from .clusters import read_clusters
from .files import Example, LabelledFile, Remarks
from .mentions import read_relations, read_types
from .tags import read_tags
from .tools import doccano
from .trees import read_trees

READERS: dict[str, Callable[[LabelledFile], Iterator[Example]]] = {
    "classify": read_classes,
    "tag": read_tags,
    "qa": read_questions,
    "coref": read_clusters,
    "relation": read_relations,
    "typing": read_types,
    "parse": read_trees,
    "seq2seq": lambda file: read_aligned([file]),
}


def files_of(paths: Sequence[str]) -> list[str]:
    return [str(file) for path in paths for file in files_at(path, (), "tasks")]


def read_examples(
    paths: Sequence[str], how: Labelling, remarks: Remarks, labelled: bool = True
) -> list[Example]:
    """Where they need not be `labelled`, no example is left out."""
    files = [LabelledFile(path, how, remarks, labelled) for path in files_of(paths)]
    users_reader = load_declaration("kind", how.kind).read if is_reference(how.kind) else None
    if users_reader:
        with blaming(how.kind):
            examples = [example for file in files for example in file.explaining(users_reader)]
    elif how.label_format == "seq2seq":
        examples = [*read_aligned(files)]
    else:
        read = {file: file.explaining(READERS[how.label_format]) for file in files}
        doccano.drop_blank_copies({file: read[file] for file in files if file.tool == "doccano"})
        examples = [example for file in files for example in read[file]]
    if how.label_format == "classify" and labelled:
        examples = [*resolve_rejections(examples, remarks)]
    if not examples:
        raise TextmillError(
            " ".join([f"There are no examples in {', '.join(paths)}.", *remarks.lines()])
        )
    return examples
