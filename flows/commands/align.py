"""What `textmill align` does."""

import sys
from collections.abc import Sequence

from ...schemas.config.tasks import Labelling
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
    """There is a line for each pair, even for one with an empty side."""
    examples = read_examples(files, Labelling(kind="seq2seq"), remarks := Remarks(), labelled=False)
    if not any(example["text"] and example["target"] for example in examples):
        raise TextmillError(f"{', '.join(files)}: no text has a target to be aligned with.")
    sides = [[words_in({"text": e[key]}) for e in examples] for key in ("text", "target")]
    sources, targets = ([[word.lower() for word in own] for own in side] for side in sides)
    aligner = Aligner(sources, targets)
    if unknown := [word for word in words if word.lower() not in aligner.sources]:
        raise TextmillError(f"{unknown[0]!r} is no word of the texts that are translated.")
    print_remarks(remarks.lines())
    for number in range(1, rounds + 1):
        print_remarks([f"Round {number}: a target word's log likelihood is {aligner.step():.4f}."])
    if words:
        found = ((word, *own) for word in words for own in aligner.translations(word.lower()))
        print_rows(({"word": w, "translation": t, "probability": p} for w, t, p in found), as_json)
    elif as_json:
        rows = zip(*sides, aligner.alignments(), strict=True)
        print_rows((dict(zip(("source", "target", "links"), r, strict=True)) for r in rows), True)
    else:
        lines = (" ".join(f"{a}-{b}" for a, b in links) for links in aligner.alignments())
        sys.stdout.writelines(f"{line}\n" for line in lines)
