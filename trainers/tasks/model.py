"""A published model of a task."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...schemas.config.tasks import OffsetRule
from ...schemas.errors import TextmillError, suggest
from ...schemas.storage.atomic import read_json, write_json
from ...transforms.text.labelled import read_examples
from ...transforms.text.labelled.files import Example, Remarks
from ...transforms.text.labelled.mentions import marked
from ...transforms.text.labelled.spellings import refuse_numbers_for_names, refuse_respellings
from ...transforms.text.labelled.splits import labels_in, unknown_labels
from ...transforms.text.labelled.words import find_words
from ...transforms.text.tokenizers.tokenizer import FILES, require_unicode
from ...transforms.text.words.orthography import Orthography
from ..encoders.sentences import SentenceEmbedder
from ..hub import embedder
from ..hub.checkpoint import HEADS, CheckpointHead
from ..hub.families import CONFIG, without_paths
from ..hub.text_only import reserve_for_textmill
from .backbones import BackboneSource
from .files import BASE, LEXICON, WEIGHTS, own_files
from .head import Setup, TaskHead
from .kinds import network_for, task_kind
from .metrics import metric_named
from .metrics.texts import chrf

_MENTIONS = {"relation": 2, "typing": 1}


def own_weights(head: TaskHead, with_transformer: bool = False) -> dict[str, Tensor]:
    """All that training may have changed."""
    others = ("base.frozen.", *["base.network."] * (head.on_transformer and not with_transformer))
    # A frozen network that is random has no file to come from.
    others = others[head.settings.random :]
    return {n: w.cpu().clone() for n, w in head.state_dict().items() if not n.startswith(others)}


class FineTunedModel:
    def __init__(self, head: TaskHead):
        self.head, self.settings, self.kind = head, head.settings, head.settings.label_format

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "FineTunedModel":
        files = {path.name: path for path in folder.iterdir()}
        kind = task_kind(about["method"]).settings
        known = {key: value for key, value in about.items() if key in kind.model_fields}
        how = kind.model_construct(**known | {"kind": about["method"]})
        source = BackboneSource(
            {name: path for name, path in files.items() if name != "model.json"}, str(folder)
        )
        head = network_for(how, source)[1](Setup(source, how, read_json(files[LEXICON]), True))
        head.load_state_dict(load_file(files[WEIGHTS]), strict=False)
        return (TunedEmbedder if head.embedder else cls)(head.eval())

    def write(self, folder: Path) -> None:
        head, source = self.head, self.head.setup.source
        for name, path in own_files(source.files).items():
            is_tuned = name.startswith(("model", "pytorch_model", "config.")) or name in (
                HEADS,
                *FILES,
            )
            is_left = name in ("model.json", BASE) or (name == embedder.FILE and not head.embedder)
            if not is_left and not (head.on_transformer and is_tuned):
                shutil.copyfile(path, folder / name)
        exported = head.exported() if head.on_transformer else None
        if head.on_transformer:
            head.base.checkpoint().write(
                folder, head.base.tokens, exported or CheckpointHead({}, {})
            )
        # What seq2seq trains on a transformer is the whole of that one's own class.
        if (folder / CONFIG).exists() and not (exported or self.kind == "seq2seq"):
            reserve_for_textmill(folder)
        write_json(folder / BASE, without_paths(source.about))
        write_json(folder / LEXICON, head.setup.lexicon)
        save_file(own_weights(head), folder / WEIGHTS)

    def predict(self, given: str | Mapping[str, Any] | Sequence[Any]) -> Any:
        """For a text or for each of several. A dict has its `text`, and any `pair` or `question`.

        A mention is marked as [[so]], and a relation's tail as <<so>>.
        """
        if isinstance(given, str | Mapping):
            return self.predict([given])[0]
        examples: list[Example] = [*map(self.example, given)]
        if self.head.setup.orthography is Orthography.LEGACY:
            examples = [{"words": find_words(e["text"], Orthography.LEGACY)} | e for e in examples]
        found = self.head.predict(examples) if examples else []
        return [_told(example["text"], own) for example, own in zip(examples, found, strict=True)]

    def example(self, given: str | Mapping[str, Any]) -> Example:
        example = {"text": given} if isinstance(given, str) else dict(given)
        for key in ("text", *["question"] * (self.kind == "qa"), *example.keys() & {"pair"}):
            if not isinstance(example.get(key), str):
                raise TextmillError(
                    f"A model of {self.kind} needs each example's {key}, as a text."
                )
            require_unicode(example[key])
        if self.kind not in _MENTIONS or "mentions" in example:
            return example
        try:
            return example | marked(example["text"], _MENTIONS[self.kind])
        except ValueError as error:
            raise TextmillError(f"{str(error)[0].upper()}{str(error)[1:]}") from None

    def evaluate(self, files: str | Sequence[str], **reading: Any) -> dict[str, float]:
        """Its scores on labelled files, which are read as its own were.

        `reading` may have a further `relabel`, and other `offsets`.
        """
        paths = [str(files)] if isinstance(files, str | Path) else [*map(str, files)]
        examples = self.read(paths, Remarks(), **reading)
        return self.measured(examples, self.head.predict(examples))[0]

    def read(
        self,
        paths: Sequence[str],
        remarks: Remarks,
        relabel: Mapping[str, str] | None = None,
        offsets: Sequence[str] = (),
    ) -> list[Example]:
        """Examples whose labels can be compared with this model's."""
        known = {label[2:] if self.head.measure == "spans" else label for label in self.head.labels}
        for rule in {*offsets} - {*(rules := get_args(OffsetRule))}:
            raise TextmillError(f"Offsets cannot count as {rule!r}. {suggest(rule, rules)}")
        changes = {
            # A label that it learned stays so, even as a ClassLabel's number or with a prefix.
            "relabel": {label: label for label in known}
            | self.settings.relabel
            | dict(relabel or {}),
            "offsets": [*offsets] or self.settings.offsets,
        }
        examples = read_examples(paths, self.settings.model_copy(update=changes), remarks)
        if known:
            uses = Counter(label for example in examples for label in labels_in(example))
            refuse_respellings(uses, known, self.settings.distinct_labels)
            refuse_numbers_for_names(uses, known, "these files")
            remarks.notes += unknown_labels(examples, known, "these files")
        return examples

    def measured(
        self, truth: Sequence[Example], found: Sequence[Example]
    ) -> tuple[dict[str, float], np.ndarray]:
        name = self.head.measure
        if name in ("spans", "tags") and name not in truth[0]:
            raise TextmillError(f"This model gives {name}, and those examples have none.")
        if name == "scores":
            from .heads.classify import score_of

            truth = [{"label": score_of(example["label"])} for example in truth]
        scores = metric_named(name).scores(rows := metric_named(name).tally(truth, found))
        return scores | ({"chrf": chrf(truth, found)} if name == "texts" else {}), rows


class TunedEmbedder(FineTunedModel):
    """A classifier that started from a sentence embedder."""

    def embed(self, texts: str | Sequence[str], prompt: str | None = None) -> np.ndarray:
        """As that one does, with the tuned weights."""
        base, kept = self.head.base, self.head.embedder
        assert kept
        return SentenceEmbedder(base.network.encoder, base.tokens, kept).embed(texts, prompt)


def _told(text: str, found: Example) -> Example:
    """Spans with their text, and counted in characters."""

    def span(start: int, end: int, *label: str) -> dict[str, Any]:
        return {"text": text[start:end], "start": start, "end": end} | dict(
            zip(["label"], label, strict=False)
        )

    words = found.get("words", [])
    if "clusters" in found:
        return {
            "clusters": [
                [span(words[a][0], words[b - 1][1]) for a, b in own] for own in found["clusters"]
            ]
        }
    if "tags" in found:
        return {"words": [text[start:end] for start, end in words], "tags": found["tags"]}
    return {"spans": [span(*own) for own in found["spans"]]} if "spans" in found else found
