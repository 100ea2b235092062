"""KGLM's network (Logan et al. 2019): it chooses entities in a graph, and copies their names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....transforms.text.kernels.arrays import spread_ranges
from ...knowledge.vectors.entity_table import EntityTable
from ...neural.batches import Batch, Layout, Mentions
from ...neural.devices import send
from ...neural.transformer.attention import HIDDEN
from ...neural.transformer.model_config import ModelConfig
from ..networks.recurrent import Recurrent
from .graph import CODE_WIDTH, MOST_COPIED, Graph, Names

NONE, NEW, RELATED = range(3)
LEAST_CHANCE = 1e-30


class Knowledge(NamedTuple):
    table: EntityTable
    graph: Graph
    names: Names
    reach: int


class Rendering(NamedTuple):
    """Of the next token of some mentions. All but the last are logarithms or logits."""

    goes_on: Tensor  # the logit of there being one
    states: Tensor  # for the softmax over the vocabulary
    sources: Tensor  # [mention, that softmax and then each copy]
    copies: np.ndarray  # their tokens, or -1


class Options(NamedTuple):
    """For each mention and each of its candidates."""

    kinds: Tensor  # [mention, kind], as log probabilities
    new: Tensor  # the log probability among all entities
    spelled: Tensor  # that of the mention's tokens, and of its end
    parents: np.ndarray  # [mention, parent]: all that its local graph may hold, or -1
    parent_logits: Tensor
    reached: Tensor  # [mention, candidate, parent]: the probability of the edges that lead to it


class Choices(nn.Module):
    def __init__(self, width: int, entity_width: int):
        super().__init__()
        self.kind, self.relation = nn.Linear(width, 3), nn.Linear(width, CODE_WIDTH)
        self.new, self.parent = nn.Linear(width, entity_width), nn.Linear(width, entity_width)
        self.mix, self.copy = nn.Linear(width + entity_width, width), nn.Linear(width, width)
        self.gates = nn.Linear(width, 2)  # for going on, and for the vocabulary against copying
        self.by_kind = nn.Parameter(torch.tensor([-2.0, 1, 2, 4]))  # as `Copies` has them
        self.by_status = nn.Parameter(torch.tensor([-1.0, -4, 4, 0]))


class Grounded(Recurrent):
    reach, overlap = 256, 64
    vectors: Tensor
    codes: Tensor

    def __init__(self, knowledge: Knowledge, shape: ModelConfig, end: int, settings: Any = None):
        super().__init__(shape, end, settings)
        self.knowledge, table = knowledge, knowledge.table
        self.choices = Choices(shape.width, table.width)
        self.terms["joint"] = self.terms.pop("next")
        vectors = table[table.entities] / np.float32(table.width**0.25)
        for name, rows in (("vectors", vectors), ("codes", knowledge.graph.codes() / 4)):
            self.register_buffer(name, torch.from_numpy(rows).float(), persistent=False)

    def counts(self, batch: Batch) -> dict[str, int]:
        return dict.fromkeys(self.terms, len(batch.targets.row))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """An entity is related if the local graph leads to it, by whichever edges, or else new."""
        states, losses = self._regularised(self.read(batch.layout), batch)
        mentions = batch.layout.mentions or Mentions.none()
        mentions = mentions.where(self.knowledge.graph.has(mentions.entity))
        mentions = mentions._replace(candidates=mentions.entity[:, None])
        options, plain = self.options(states, batch, mentions), ~covered(batch, mentions)
        related = (options.parent_logits.softmax(dim=1) * options.reached[:, 0]).sum(dim=1)
        is_new = options.reached[:, 0].sum(dim=1) == 0
        has_parents = np.count_nonzero(options.parents >= 0, axis=1) > 0
        as_new, as_related = options.kinds[:, NEW], options.kinds[:, RELATED]
        as_new = as_new.logaddexp(as_related + HIDDEN * send(has_parents, states.device))
        chosen = torch.where(
            is_new, as_new + options.new[:, 0], as_related + related.clamp(min=LEAST_CHANCE).log()
        )
        states = self._take(states, np.flatnonzero(plain))
        words = self.softmax.loss(states, batch.targets.token[plain])
        words = words - self.choices.kind(states).log_softmax(dim=1)[:, NONE].sum()
        return losses | {"joint": words - chosen.sum() - options.spelled.sum()}

    def options(self, states: Tensor, batch: Batch, mentions: Mentions) -> Options:
        """`states` are those of the targets, among which the mentions lie."""
        firsts, candidates = places_of(batch, mentions), mentions.candidates
        own, parents = self._take(states, firsts), self._parents(batch.layout, mentions)
        rows = send(self.rows_of(candidates), own.device)
        new = self.new_entities(own).gather(1, rows)
        edges: list[tuple[int, int, int, int]] = []
        shares: list[float] = []
        for mention, parent in np.argwhere(parents >= 0).tolist():
            found = self.knowledge.graph.edges(parents.item(mention, parent))
            for number, edge in np.argwhere(candidates[mention, :, None] == found.tails).tolist():
                edges.append((mention, number, parent, found.relations.item(edge)))
                shares.append(found.shares.item(edge))
        mention, number, parent, relation = send(
            np.array(edges, np.int64).reshape(-1, 4), own.device
        ).T
        logits, relations = self.related_entities(own, parents)
        led = relations[mention, parent, relation] * send(np.array(shares, np.float32), own.device)
        reached = led.new_zeros(*candidates.shape, parents.shape[1])
        reached = reached.index_put((mention, number, parent), led.clamp(min=LEAST_CHANCE), True)
        kinds = self.choices.kind(own).log_softmax(dim=1)
        spelled = self._spelled(states, batch, mentions)
        return Options(kinds, new, spelled, parents, logits, reached)

    def new_entities(self, states: Tensor) -> Tensor:
        """[state, row of the table], as log probabilities."""
        return (self.choices.new(states) @ self.vectors.T).log_softmax(dim=1)

    def related_entities(self, states: Tensor, parents: np.ndarray) -> tuple[Tensor, Tensor]:
        """The logits of each state's parents, and for each parent its relations' probabilities."""
        has = np.zeros((*parents.shape, len(self.codes)), np.bool_)
        for state, parent in np.argwhere(parents >= 0).tolist():
            has[state, parent, self.knowledge.graph.edges(parents.item(state, parent)).kinds] = True
        logits = (self._vectors_of(parents) * self.choices.parent(states)[:, None]).sum(dim=2)
        relations = (self.choices.relation(states) @ self.codes.T)[:, None]
        return (
            logits + HIDDEN * send(parents < 0, states.device),
            (relations + HIDDEN * send(~has, states.device)).softmax(dim=2),
        )

    def render(
        self, states: Tensor, entities: np.ndarray, begun: Sequence[tuple[int, ...]]
    ) -> Rendering:
        found = [*map(self.knowledge.names.after, entities.tolist(), begun)]
        copies, kinds = np.full((2, len(found), MOST_COPIED), -1)
        for row, own in enumerate(found):
            copies[row, : len(own.tokens)], kinds[row, : len(own.tokens)] = own.tokens, own.kinds
        choices, device = self.choices, states.device
        states = states + choices.mix(torch.cat([states, self._vectors_of(entities)], dim=1)).tanh()
        logits = (
            self.encoder.tokens(send(copies.clip(0), device)) @ choices.copy(states)[..., None]
        )[..., 0]
        logits = logits + choices.by_kind[send(kinds, device)] + HIDDEN * send(copies < 0, device)
        goes_on, spoken = choices.gates(states).T
        goes_on = (
            goes_on + choices.by_status[send(np.array([own.status for own in found], int), device)]
        )
        sources = torch.cat([spoken[:, None], logits], dim=1).log_softmax(dim=1)
        return Rendering(goes_on, states, sources, copies)

    def rows_of(self, entities: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.knowledge.table.entities, entities)

    def _spelled(self, states: Tensor, batch: Batch, mentions: Mentions) -> Tensor:
        firsts, tokens, steps = places_of(batch, mentions), batch.targets.token, []
        sizes = mentions.end - mentions.start
        has_next = np.append(np.diff(batch.targets.slot) == 1, False)
        for mention, number in zip(*np.nonzero(mentions.candidates >= 0), strict=True):
            first, size = firsts[mention], sizes[mention]
            steps += [(mention, number, at) for at in range(size + has_next[first + size - 1])]
        mention, number, at = np.array(steps, np.int64).reshape(-1, 3).T
        places, is_token = firsts[mention] + at, at < sizes[mention]
        begun = [
            tuple(tokens[place - size : place].tolist())
            for place, size in zip(places, at, strict=True)
        ]
        found = self.render(self._take(states, places), mentions.candidates[mention, number], begun)
        device, answers = states.device, tokens[places]
        spoken = self.softmax.scores(found.states, answers)[:, None]
        copied = HIDDEN * send(found.copies != answers[:, None], device)
        logs = (found.sources + torch.cat([spoken, copied], dim=1)).logsumexp(dim=1) * send(
            is_token, device
        )
        logs = logs + F.logsigmoid(found.goes_on * send(2 * is_token - 1, device)) * send(
            at > 0, device
        )
        total = logs.new_zeros(mentions.candidates.shape)
        return total.index_put((send(mention, device), send(number, device)), logs, True)

    def _parents(self, layout: Layout, mentions: Mentions) -> np.ndarray:
        near = self.within_reach(layout, mentions)
        found = [np.unique(own[own >= 0]) for own in (mentions.candidates[each] for each in near)]
        parents = np.full((len(found), max([1, *map(len, found)])), -1)
        for row, own in enumerate(found):
            parents[row, : len(own)] = own
        return parents

    def within_reach(self, layout: Layout, mentions: Mentions) -> list[slice]:
        """For each mention, the earlier ones of its text that make its local graph."""
        row, start, end, *_ = mentions
        back = start if layout.positions is None else layout.positions[row, start]
        ends, oldest = row << 32 | end, start - np.minimum(back, self.knowledge.reach)
        return [*map(slice, np.searchsorted(ends, row << 32 | oldest, "right"), range(len(row)))]

    def _vectors_of(self, entities: np.ndarray) -> Tensor:
        return self.vectors[send(self.rows_of(entities), self.vectors.device)]

    @staticmethod
    def _take(states: Tensor, places: np.ndarray) -> Tensor:
        return states.index_select(0, send(places, states.device))


def places_of(batch: Batch, mentions: Mentions) -> np.ndarray:
    """Of their first tokens, among the targets."""
    targets = batch.targets.row << 32 | batch.targets.slot
    return np.searchsorted(targets, mentions.row << 32 | mentions.start)


def covered(batch: Batch, mentions: Mentions) -> np.ndarray:
    """Whether each target is part of a mention."""
    firsts, flags = places_of(batch, mentions), np.zeros(len(batch.targets.row), np.bool_)
    flags[spread_ranges(firsts, firsts + mentions.end - mentions.start)[1]] = True
    return flags
