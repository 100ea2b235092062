"""What `textmill evaluate` does with a language model, on any files that a corpus may have."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ...schemas.arrow.tables import Split, document_name
from ...schemas.config.corpus import Corpus
from ...schemas.errors import TextmillError
from ...schemas.sources.listing import list_files
from ...trainers.language.model import LanguageModel, TextScore
from ...transforms.text.readers import Reader
from ..report.formatting import REASONS

BATCH_CHARACTERS = 1 << 21


class Documents:
    """Batches of names and texts. Those with no text to score are counted in `passed_over`."""

    def __init__(self, files: Sequence[str], reading: dict[str, Any]):
        self._files = list_files(Corpus.checked({"sources": [*files], **reading}))
        self.passed_over, self.notes = Counter[str](), list[str]()

    def __iter__(self) -> Iterator[tuple[list[str], list[str]]]:
        names, texts, size, count = [], [], 0, 0
        for name, text in self._each():
            names.append(name)
            texts.append(text)
            if (size := size + len(text)) > BATCH_CHARACTERS:
                yield names, texts
                names, texts, size = [], [], 0
            count += 1
        if not count:
            raise TextmillError(f"There is no text to score in {', '.join(map(str, self._files))}.")
        if texts:
            yield names, texts

    def _each(self) -> Iterator[tuple[str, str]]:
        for place, listing in self._files.items():
            for document in (reader := Reader(str(place), listing.reading)):
                line, dropped, data = document.line, document.dropped, document.text
                if dropped == Split.BROKEN:
                    raise TextmillError(f"{place}, {reader.unit} {line}: {document.detail}")
                if dropped or not (text := data.decode()).strip():
                    self.passed_over[(dropped or Split.EMPTY).label] += 1
                else:
                    yield document_name(document.id, str(place), line), text
            self.notes += (f"{place}: {note}" for note in reader.notes)

    def remarks(self) -> list[str]:
        left = self.passed_over.items()
        return self.notes + [f"Passed over: {n:,} (each {REASONS[why]})." for why, n in left]


def score_all(model: LanguageModel, documents: Documents) -> dict[str, Any]:
    """Repetition is tested on the first batch."""
    total, count, repetition = TextScore(), 0, None
    for _, texts in documents:
        total, count = TextScore.total([total, *model.score(texts)]), count + len(texts)
        repetition = model.repetition(texts) if repetition is None else repetition
    return {"documents": count, **_fields(total), "repeated_4grams": repetition}


def score_each(model: LanguageModel, documents: Documents) -> Iterator[dict[str, Any]]:
    for names, texts in documents:
        for name, score in zip(names, model.score(texts), strict=True):
            yield {"document": name, **_fields(score)}


def score_lines(scores: dict[str, Any]) -> list[tuple[str, str]]:
    lines = [
        ("documents", f"{scores['documents']:,}"),
        ("tokens, with each end", f"{scores['tokens']:,}"),
        ("perplexity", f"{scores['perplexity']:,.2f}"),
        ("bits per byte", f"{scores['bits_per_byte']:.3f}"),
    ]
    if share := scores["unknown"] / scores["tokens"]:
        lines.append(("unknown tokens", f"{share:.1%}, whose spelling costs it nothing"))
    if own := scores["repeated_4grams"]:
        lines.append(
            ("repeated 4-grams", f"{own['greedy']:.1%} of its own, {own['text']:.1%} of the text's")
        )
    return lines


def _fields(score: TextScore) -> dict[str, Any]:
    rates = {"perplexity": score.perplexity, "bits_per_byte": score.bits_per_byte}
    return {name: round(value, 4) for name, value in rates.items()} | {
        "tokens": score.tokens,
        "unknown": score.unknown,
    }
