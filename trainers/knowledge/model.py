"""A published encoder that links the text it is given, and reads the entities' vectors."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ...schemas.lazy import resolve
from ...transforms.text.linking.linker import Linker
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..encoders.model import Encoder, read_network
from ..methods import METHODS
from ..neural.batches import Layout, Mentions
from ..neural.transformer.model_config import ModelConfig
from .entity_encoder import EntityEncoder
from .vectors.entity_table import ENTITIES_FILE, EntityTable

NETWORKS = {"ernie-thu": ".ernie_thu:ErnieThu", "knowbert": ".knowbert:KnowBert"}
BLANK = "\ufffc"  # stands for a blank in the text that the linker sees

LinkRow = dict[str, Any]  # a row of the linker's table


class MentionToken(int):
    """A token id that remembers its mention, wherever a row is cut or joined."""

    link: LinkRow


def build_entity_encoder(
    config: ModelConfig,
    tokenizer: TextTokenizer,
    files: Mapping[str, Path],
    metadata: dict[str, Any],
) -> EntityEncoder:
    """Builds a published model's network, without loading its weights."""
    settings_class = METHODS[metadata["method"]].settings
    fields = {key: value for key, value in metadata.items() if key in settings_class.model_fields}
    settings = settings_class.model_construct(**fields)
    network_class = resolve(NETWORKS[metadata["method"]], __package__)
    return network_class(config, tokenizer, EntityTable(files[ENTITIES_FILE]), settings)


class LinkedEncoder(Encoder):
    linker: Linker  # set by `load`

    @staticmethod
    def open(folder: Path, about: dict[str, Any]) -> "LinkedEncoder":
        files = {path.name: path for path in folder.iterdir()}
        checkpoint, _, tokenizer = read_network(files, str(folder))
        network = build_entity_encoder(checkpoint.model_config, tokenizer, files, about)
        checkpoint.load_into(network)
        return LinkedEncoder(network.eval(), tokenizer)

    def shuffled(self, seed: int = 0) -> "LinkedEncoder":
        """Returns a control: the same model, in which every entity has another's vector."""
        network: Any = copy.copy(self.network)
        network.table = network.table.shuffled(seed)
        control = copy.copy(self)
        control.network = network
        return control

    def _read(self, texts: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The ids that are part of a mention become `MentionToken`s."""
        ids = super()._read(texts)
        linked = self.linker.read([BLANK.join(pieces) for pieces in texts])
        for number, rows in groupby(linked.to_pylist(), lambda row: int(row["document"])):
            links = [row for row in rows if row["candidates"]]
            self._mark_mentions(list(texts[number]), ids[number], links)
        return ids

    def _mark_mentions(self, pieces: list[str], ids: list[list[int]], links: list[LinkRow]) -> None:
        encoded, char_spans = self._tokens.encode(pieces)
        piece_starts = np.cumsum([0, *(len(piece) + len(BLANK) for piece in pieces[:-1])])
        char_spans = char_spans + np.repeat(piece_starts, encoded.lengths)[:, None]
        slots = [(piece_ids, index) for piece_ids in ids for index in range(len(piece_ids))]
        for link in links:
            start = np.searchsorted(char_spans[:, 1], link["char_start"], "right")
            end = np.searchsorted(char_spans[:, 0], link["char_end"])
            for piece_ids, index in slots[start:end]:
                token = MentionToken(piece_ids[index])
                token.link = link
                piece_ids[index] = token

    def _layout(self, rows: list[list[int]]) -> Layout:
        spans = [(row, *span) for row, ids in enumerate(rows) for span in _mention_spans(ids)]
        max_candidates = max([1, *(len(link["priors"]) for *_, link in spans)])
        mentions = Mentions.none(len(spans), max_candidates)
        for index, (row, start, end, link) in enumerate(spans):
            mentions.row[index] = row
            mentions.start[index] = start
            mentions.end[index] = end
            mentions.entity[index] = link["entity"]
            mentions.candidates[index, : len(link["priors"])] = link["candidates"]
            mentions.priors[index, : len(link["priors"])] = link["priors"]
        return super()._layout(rows)._replace(mentions=mentions)


def _mention_spans(ids: list[int]) -> Iterator[tuple[int, int, LinkRow]]:
    """Yields the start, the end and the link of each run of one mention's tokens."""
    start = 0
    for link, run in groupby(id.link if isinstance(id, MentionToken) else None for id in ids):
        end = start + len(list(run))
        if link:
            yield start, end, link
        start = end
