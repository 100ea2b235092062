"""Entity linking: a tagger finds the mentions, and a trained ranker gives each its entity.

Beside each word's state, the tagger reads what the alias matcher made of the word, and how often
the table's names have it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from ....schemas.arrow.knowledge_tables import MentionKind
from ....schemas.config.tasks import TaskSettings
from ....schemas.storage.atomic import read_json
from ....transforms.text.kernels.arrays import look_up, spread_ranges
from ....transforms.text.labelled.files import Example
from ....transforms.text.linking.linker import Linker
from ....transforms.text.linking.scoring import (
    check_ids,
    evaluate_linker,
    predict_links,
    with_table_ids,
)
from ....transforms.text.linking.spans import MentionSpans
from ....transforms.text.linking.words.atoms import JOINED, OPENS, Atoms
from ....transforms.text.linking.words.folding import concatenated
from ...job import Job
from ...knowledge.bundling import bundle_knowledge, bundled_part
from ...knowledge.linker.ranker_files import RANKER, train_ranker
from ...knowledge.linker.trained import TrainedLinker
from ...neural.batches import batches_by_size
from ...neural.devices import to_device
from ..backbones import BackboneInput, BackboneSource, pad_rows
from ..head import HeadSetup, Item, Lexicon, TaskHead, bert_linear
from ..word_backbone import BiLstm

OUTSIDE, BEGIN, INSIDE = TAGS = range(3)
IGNORED = -1  # the tag of padding
MATCH_FEATURES = 6  # begins, continues or ends a match, for a linked and for an unsure one
TABLE_FEATURES = 3  # how many names have the word at all, first, and last
MATCH_LOGIT = 3.0
MIN_MENTIONS = 300  # On fewer, a trained tagger is no better than the matches that it starts from.
# A passage is whole sentences, unless one is too long.
MIN_PASSAGE_WORDS = 20
MAX_PASSAGE_WORDS = 128


class _Passage(NamedTuple):
    text: BackboneInput
    first: int  # its first atom among those of all texts
    features: np.ndarray  # [word, feature]


class LinkHead(TaskHead):
    """An item is one passage of a document, and its target has a tag for each word."""

    measure = "links"
    pretrained_epochs = 4
    scratch_epochs = 8
    is_deep = True

    def __init__(self, setup: HeadSetup):
        super().__init__(setup, lstm_layers=0)
        hidden = self.settings.hidden
        self.lstm = BiLstm(self.base.width + MATCH_FEATURES + TABLE_FEATURES, hidden)
        self.output = bert_linear(2 * hidden, len(TAGS))
        # By this shortcut from the features, it starts out as the alias matcher.
        self.shortcut = bert_linear(MATCH_FEATURES + TABLE_FEATURES, len(TAGS))
        with torch.no_grad():
            self.shortcut.bias[OUTSIDE] = MATCH_LOGIT
            self.shortcut.weight[BEGIN, 0] = self.shortcut.weight[INSIDE, 1] = 2 * MATCH_LOGIT
        self.overrules_aliases: bool = setup.lexicon.get("has_labels", True)
        self.min_confidence = self.settings.min_confidence if self.overrules_aliases else None

    @classmethod
    def build_files(cls, job: Job[Any], examples: Sequence[Example], folder: Path) -> None:
        linker = Linker(job.inputs["mentions"].parts[0])
        check_ids(examples, linker, "the training files")
        bundle_knowledge(job.inputs, folder)
        train_ranker(job, linker, examples, folder)

    @classmethod
    def build_lexicon(
        cls, examples: Sequence[Example], settings: TaskSettings, source: BackboneSource
    ) -> Lexicon:
        return {"mentions": sum(len(example["links"]) for example in examples)}

    @property
    def has_too_few_labels(self) -> bool:
        return self.setup.lexicon["mentions"] < MIN_MENTIONS and self.settings.epochs is None

    def plan_steps(self, steps: int, steps_per_epoch: int) -> int:
        return 0 if self.has_too_few_labels else steps

    @cached_property
    def linker(self) -> TrainedLinker:
        files = self.setup.files
        linker = TrainedLinker(self.setup.linker_part or bundled_part(files), files, self.device)
        linker.detector = self
        return linker

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        strings = [example["text"] for example in examples]
        texts = pa.array(strings, pa.large_string())
        offsets = [[link[:2] for link in example["links"]] for example in examples]
        labelled = MentionSpans.joined([MentionSpans.listed(strings, offsets)])
        mentions = labelled.without_overlaps()
        if overlapping := len(labelled.start) - len(mentions.start):
            self.flaws["Mentions inside or across another, which are not detected"] += overlapping
        atoms = self.linker.atoms_of(texts, mentions)
        mentions = mentions.shifted(atoms.firsts)
        firsts, lasts = atoms.within(mentions.start, mentions.end)
        matched = MentionSpans.of(self.linker.match(texts)).shifted(atoms.firsts)
        features = self._features(texts, atoms, matched)

        tags = np.full(len(atoms.key), OUTSIDE)
        tags[spread_ranges(firsts, lasts)[1]] = INSIDE
        tags[firsts[firsts < lasts]] = BEGIN
        return [
            Item(len(passage.text.ids), passage, tags[passage.first :][: len(passage.features)])
            for passage in self._passages(texts, atoms, features)
        ]

    def count(self, item: Item) -> int:
        return len(item.target)

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits = self.logits([item.inputs for item in items]).flatten(0, 1)
        targets = pad_rows([item.target for item in items], value=IGNORED).ravel()
        targets = to_device(targets, self.device)
        return F.cross_entropy(logits.float(), targets, ignore_index=IGNORED, reduction="sum")

    def logits(self, passages: Sequence[_Passage]) -> Tensor:
        """Returns [passage, word, tag]."""
        states = self.dropout(self.base([passage.text for passage in passages]))
        features = np.zeros((*states.shape[:2], MATCH_FEATURES + TABLE_FEATURES), np.float32)
        for row, passage in enumerate(passages):
            features[row, : len(passage.features)] = passage.features
        evidence = to_device(features, self.device)
        lengths = [len(passage.features) for passage in passages]
        states = self.lstm(torch.cat([states, evidence], dim=2), lengths)
        return self.output(self.dropout(states)) + self.shortcut(evidence)

    @torch.no_grad()
    def detect(
        self, texts: pa.Array, atoms: Atoms, matched: MentionSpans
    ) -> tuple[MentionSpans, np.ndarray]:
        passages = self._passages(texts, atoms, self._features(texts, atoms, matched))
        probabilities = np.zeros((len(atoms.key), len(TAGS)), np.float32)
        self.eval()
        for indices in batches_by_size([len(passage.text.ids) for passage in passages]):
            batch = [passages[index] for index in indices]
            rows = self.logits(batch).float().softmax(dim=2).cpu().numpy()
            for row, (_, first, features) in zip(rows, batch, strict=True):
                probabilities[first : first + len(features)] = row[: len(features)]
        return decode_mentions(atoms, probabilities)

    def predict(self, examples: Sequence[Example]) -> list[Example]:
        return predict_links(self.linker, examples)

    def references(self, examples: Sequence[Example]) -> Sequence[Example]:
        return with_table_ids(examples, self.linker)

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """The default linker, which has learned nothing."""
        return predict_links(Linker(bundled_part(self.setup.files)), examples)

    def details(self, train: Sequence[Example], dev: Sequence[Example]) -> dict[str, Any]:
        record = read_json(self.setup.files[RANKER])
        notes = [*check_ids(train, self.linker, "the training files"), *record["notes"]]
        if self.has_too_few_labels:
            notes.append(f"Only the ranking was trained. A tagger needs {MIN_MENTIONS} mentions.")
        return {"errors": evaluate_linker(self.linker, dev)[1], "notes": notes}

    def _features(self, texts: pa.Array, atoms: Atoms, matched: MentionSpans) -> np.ndarray:
        """Returns [atom, feature]. A tagger that learns from the matches must not read them."""
        features = np.zeros((len(atoms.key), MATCH_FEATURES + TABLE_FEATURES), np.float32)
        if self.overrules_aliases:
            for column, kind in ((0, MentionKind.ALIAS), (3, MentionKind.UNSURE)):
                spans = matched.where(matched.kind == kind)
                firsts, lasts = atoms.within(spans.start, spans.end)
                features[firsts, column] = 1
                features[spread_ranges(firsts + 1, lasts)[1], column + 1] = 1
                features[lasts - 1, column + 2] = 1
        keys, counts = self._table_words
        rows, is_listed = look_up(keys, self.linker.terms.fold(atoms, texts).key)
        features[is_listed, MATCH_FEATURES:] = counts[rows[is_listed]]
        return features

    @cached_property
    def _table_words(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of the words in the table's names, and their `TABLE_FEATURES`."""
        atoms = Atoms.of(self.linker.ranker.table.names.plain, self.linker.terms.words.orthography)
        keys, ids = np.unique(atoms.key, return_inverse=True)
        has_atoms = np.diff(atoms.offsets) > 0
        positions = (ids, ids[atoms.offsets[:-1][has_atoms]], ids[atoms.offsets[1:][has_atoms] - 1])
        counts = np.stack([np.bincount(each, minlength=len(keys)) for each in positions], axis=1)
        return keys, np.log1p(counts) / 3

    def _passages(self, texts: pa.Array, atoms: Atoms, features: np.ndarray) -> list[_Passage]:
        text = concatenated(texts)
        ranges = list(passage_ranges(atoms))
        strings = [text[atoms.start[first] : atoms.end[last - 1]] for first, last in ranges]
        offsets = np.stack([atoms.start, atoms.end], axis=1)
        words = [(offsets[first:last] - atoms.start[first]).tolist() for first, last in ranges]
        tokenized = self.base.tokenize(strings, words) if ranges else []
        return [
            _Passage(passage, first, features[first:last])
            for passage, (first, last) in zip(tokenized, ranges, strict=True)
        ]


def passage_ranges(atoms: Atoms) -> Iterator[tuple[int, int]]:
    """Divides each text's atoms at the starts of sentences."""
    openings = np.flatnonzero(atoms.flags & (OPENS | JOINED) == OPENS)
    for first, end in zip(atoms.offsets[:-1].tolist(), atoms.offsets[1:].tolist(), strict=True):
        while first < end:
            later = openings[np.searchsorted(openings, first + MIN_PASSAGE_WORDS) :]
            last = min(end, first + MAX_PASSAGE_WORDS, int(later[0]) if len(later) else end)
            yield first, last
            first = last


def decode_mentions(atoms: Atoms, probabilities: np.ndarray) -> tuple[MentionSpans, np.ndarray]:
    """Takes [atom, tag]. A mention's probability is that of its least certain word or edge."""
    inside = 1 - probabilities[:, OUTSIDE]
    is_inside = inside > 0.5
    begins = probabilities[:, BEGIN] > probabilities[:, INSIDE]
    begins[1:] |= ~is_inside[:-1]
    begins[atoms.offsets[:-1][np.diff(atoms.offsets) > 0]] = True
    ends = np.append(begins[1:] | ~is_inside[1:], True)[: len(begins)]
    firsts = np.flatnonzero(is_inside & begins)
    lasts = np.flatnonzero(is_inside & ends) + 1

    owners, words = spread_ranges(firsts, lasts)
    tags = np.where(begins[words], BEGIN, INSIDE)
    certainty = 1 - np.append(probabilities[:, INSIDE], 0)[lasts]
    np.minimum.at(certainty, owners, probabilities[words, tags])
    starts = atoms.start[firsts]
    texts = atoms.text_at(starts)
    return MentionSpans.unlinked(texts, starts, atoms.end[lasts - 1], MentionKind.UNSURE), certainty
