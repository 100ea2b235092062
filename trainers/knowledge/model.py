"""A published encoder that links the text it is given, and reads the entities' vectors."""

import copy
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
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
from .vectors.entity_table import FILE, EntityTable

NETWORKS = {"ernie-thu": ".ernie_thu:ErnieThu", "knowbert": ".knowbert:KnowBert"}
BLANK = "\ufffc"  # what the linker sees of one


class Mentioning(int):
    """A token id that knows its mention, wherever a row is cut or joined."""

    mention: dict[str, Any]


def reader_of(
    shape: ModelConfig, tokens: TextTokenizer, files: Mapping[str, Path], about: dict[str, Any]
) -> Any:
    """A published model's network, without its weights."""
    kind = METHODS[about["method"]].settings
    settings = kind.model_construct(**{k: v for k, v in about.items() if k in kind.model_fields})
    make = resolve(NETWORKS[about["method"]], __package__)
    return make(shape, tokens, EntityTable(files[FILE]), settings)


class LinkedEncoder(Encoder):
    linker: Linker

    @staticmethod
    def open(folder: Path, about: dict[str, Any]) -> "LinkedEncoder":
        files = {path.name: path for path in folder.iterdir()}
        checkpoint, _, tokens = read_network(files, str(folder))
        network = reader_of(checkpoint.model_config, tokens, files, about)
        checkpoint.load_into(network)
        return LinkedEncoder(network.eval(), tokens)

    def shuffled(self, seed: int = 0) -> "LinkedEncoder":
        """A control: the same model, to which every entity has another's vector."""
        other = copy.copy(self)
        other.network = network = copy.copy(self.network)
        network.table = table = copy.copy(network.table)
        table.order = np.random.default_rng(seed).permutation(len(table.entities))
        return other

    def _read(self, texts: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        read, linked = super()._read(texts), self.linker.read([BLANK.join(t) for t in texts])
        for number, mentions in groupby(linked.to_pylist(), lambda row: row["document"]):
            pieces, own = [*texts[int(number)]], [each for each in mentions if each["candidates"]]
            tokens, spans = self._tokens.encode(pieces)
            firsts = [0, *accumulate(len(piece) + len(BLANK) for piece in pieces)][:-1]
            spans = spans + np.repeat(firsts, tokens.lengths)[:, None]
            places = [(ids, at) for ids in read[number] for at in range(len(ids))]
            for mention in own:
                first = np.searchsorted(spans[:, 1], mention["char_start"], "right")
                for ids, at in places[first : np.searchsorted(spans[:, 0], mention["char_end"])]:
                    ids[at] = token = Mentioning(ids[at])
                    token.mention = mention
        return read

    def _layout(self, rows: list[list[int]]) -> Layout:
        found = []
        for number, row in enumerate(rows):
            for mention, run in groupby(range(len(row)), lambda at, row=row: _mention_of(row[at])):
                slots = [*run]
                found += [(number, slots[0], slots[-1] + 1, mention)] if mention else []
        mentions = Mentions.none(len(found), max([1, *(len(m["priors"]) for *_, m in found)]))
        for at, (*place, mention) in enumerate(found):
            mentions.row[at], mentions.start[at], mentions.end[at] = place
            mentions.entity[at], size = mention["entity"], len(mention["priors"])
            mentions.candidates[at, :size] = mention["candidates"]
            mentions.priors[at, :size] = mention["priors"]
        return super()._layout(rows)._replace(mentions=mentions)


def _mention_of(token: int) -> Any:
    return token.mention if isinstance(token, Mentioning) else None
