"""`textmill align`: word alignment of parallel text with IBM Model 1."""

from collections.abc import Sequence

from ...schemas.config.labels import LabelFileOptions
from ...schemas.errors import TextmillError
from ...trainers.tasks.alignment import Aligner
from ...transforms.text.labelled import read_examples
from ...transforms.text.labelled.files import Remarks
from ...transforms.text.labelled.words import words_in
from ..cli.printing import print_remarks
from ..cli.row_printing import print_rows


def print_alignments(
    files: Sequence[str], words: Sequence[str], rounds: int, as_json: bool
) -> None:
    """Prints a line for each sentence pair, even an empty one, or the translations of `words`."""
    remarks = Remarks()
    examples = read_examples(files, LabelFileOptions(kind="seq2seq"), remarks, labelled=False)
    if not any(example["text"] and example["target"] for example in examples):
        raise TextmillError(f"{', '.join(files)}: no text has a target to be aligned with.")
    sources = [words_in({"text": example["text"]}) for example in examples]
    targets = [words_in({"text": example["target"]}) for example in examples]
    aligner = Aligner(_lowercase(sources), _lowercase(targets))
    for word in words:
        if word.lower() not in aligner.sources:
            raise TextmillError(f"{word!r} does not occur in the source texts.")

    print_remarks(remarks.lines())
    for number in range(1, rounds + 1):
        print_remarks([f"Round {number}: a target word's log likelihood is {aligner.step():.4f}."])

    if words:
        rows = (
            {"word": word, "translation": translation, "probability": probability}
            for word in words
            for translation, probability in aligner.translations(word.lower())
        )
        print_rows(rows, as_json)
    elif as_json:
        rows = (
            {"source": source, "target": target, "links": links}
            for source, target, links in zip(sources, targets, aligner.alignments(), strict=True)
        )
        print_rows(rows, as_json)
    else:
        for links in aligner.alignments():
            print(" ".join(f"{source}-{target}" for source, target in links))


def _lowercase(sentences: list[list[str]]) -> list[list[str]]:
    return [[word.lower() for word in sentence] for sentence in sentences]
