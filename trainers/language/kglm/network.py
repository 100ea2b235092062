"""KGLM's network (Logan et al. 2019): it chooses entities in a graph, and copies their names.

A mention's local graph has the entities that were mentioned shortly before it. Its entity is
related if an edge leads there from one of those, its parent. Otherwise the entity is new.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....schemas.methods.language import NeuralLanguageSettings
from ....transforms.text.kernels.arrays import spread_ranges
from ...knowledge.vectors.entity_table import EntityTable
from ...neural.batches import Batch, Layout, Mentions
from ...neural.devices import to_device
from ...neural.transformer.attention import MASKED_LOGIT
from ...neural.transformer.model_config import ModelConfig
from ..networks.recurrent import RecurrentLm
from .copying import MAX_COPY_CANDIDATES, EntityNames, TokenIds
from .entity_softmax import BLOCK_ENTITIES, log_partition, sampled_log_partition
from .graph import RELATION_WIDTH, FactGraph

NO_MENTION, NEW, RELATED = range(3)  # the paper's mention types
MIN_PROBABILITY = 1e-30


class KglmKnowledge(NamedTuple):
    table: EntityTable
    graph: FactGraph
    names: EntityNames
    local_graph_tokens: int  # after this many, an entity leaves the local graph


class Rendering(NamedTuple):
    """The distribution of the next token of some mentions."""

    continue_logits: Tensor  # [mention]: the logit of there being a next token
    states: Tensor  # [mention, width], for the softmax over the vocabulary
    source_log_probs: Tensor  # [mention, source]: that softmax, and then each token to copy
    copy_tokens: np.ndarray  # [mention, token], padded with -1


class MentionScores(NamedTuple):
    """The factors of a mention's probability, for each of its candidate entities."""

    type_log_probs: Tensor  # [mention, type]
    new_log_probs: Tensor  # [mention, candidate], among all entities
    text_log_probs: Tensor  # [mention, candidate]: of the mention's tokens, and of its ending
    parents: np.ndarray  # [mention, parent]: all that its local graph may hold, padded with -1
    parent_logits: Tensor  # [mention, parent]
    edge_probabilities: Tensor  # [mention, candidate, parent], summed over the edges between them


class KglmHeads(nn.Module):
    def __init__(self, width: int, entity_width: int):
        super().__init__()
        self.kind = nn.Linear(width, 3)  # the mention type
        self.relation = nn.Linear(width, RELATION_WIDTH)
        self.new = nn.Linear(width, entity_width)
        self.parent = nn.Linear(width, entity_width)
        self.mix = nn.Linear(width + entity_width, width)
        self.copy = nn.Linear(width, width)
        self.gates = nn.Linear(width, 2)  # for continuing, and for the vocabulary against copying
        # These are biases for the matches and for the status of `CopyCandidates`.
        self.by_kind = nn.Parameter(torch.tensor([-2.0, 1, 2, 4]))
        self.by_status = nn.Parameter(torch.tensor([-1.0, -4, 4, 0]))


class KglmNetwork(RecurrentLm):
    scoring_window = 256
    scoring_overlap = 64
    entity_vectors: Tensor
    relation_vectors: Tensor

    def __init__(
        self,
        knowledge: KglmKnowledge,
        config: ModelConfig,
        end: int,
        settings: NeuralLanguageSettings | None = None,
    ):
        super().__init__(config, end, settings)
        table = knowledge.table
        self.knowledge = knowledge
        self.choices = KglmHeads(config.width, table.width)
        self.terms["joint"] = self.terms.pop("next")
        frozen = {
            "entity_vectors": table[table.entities] / np.float32(table.width**0.25),
            "relation_vectors": knowledge.graph.relation_vectors() / 4,
        }
        for name, vectors in frozen.items():
            self.register_buffer(name, torch.from_numpy(vectors).float(), persistent=False)

    def counts(self, batch: Batch) -> dict[str, int]:
        return dict.fromkeys(self.terms, len(batch.targets.row))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The loss is that of the tokens and the linker's annotations together."""
        states, losses = self._regularise(self.read(batch.layout), batch)
        mentions = batch.layout.mentions or Mentions.none()
        mentions = mentions.where(self.knowledge.graph.has_vector(mentions.entity))
        mentions = mentions._replace(candidates=mentions.entity[:, None])
        scores = self.score_mentions(states, batch, mentions)
        entity_log_probs = _gold_entity_log_probs(scores)

        is_plain = ~_in_mention(batch, mentions)
        plain_states = _select_rows(states, np.flatnonzero(is_plain))
        plain_loss = self.softmax.loss(plain_states, batch.targets.token[is_plain])
        plain_loss = plain_loss - self.type_log_probs(plain_states)[:, NO_MENTION].sum()
        losses["joint"] = plain_loss - entity_log_probs.sum() - scores.text_log_probs.sum()
        return losses

    def score_mentions(self, states: Tensor, batch: Batch, mentions: Mentions) -> MentionScores:
        """`states` are those of the targets, among which the mentions lie."""
        device = states.device
        candidates = mentions.candidates
        first_states = _select_rows(states, first_target_indices(batch, mentions))
        parents = self._parents(batch.layout, mentions)
        candidate_rows = to_device(self.table_rows(candidates), device)
        new_log_probs = self._new_log_probs(first_states, candidate_rows)

        edges, shares = self._edges_between(parents, candidates)
        mention, candidate, parent, relation = to_device(edges, device).T
        parent_logits, relation_probabilities = self.score_parents(first_states, parents)
        by_edge = relation_probabilities[mention, parent, relation] * to_device(shares, device)
        edge_probabilities = by_edge.new_zeros(*candidates.shape, parents.shape[1]).index_put(
            (mention, candidate, parent), by_edge.clamp(min=MIN_PROBABILITY), accumulate=True
        )
        return MentionScores(
            type_log_probs=self.type_log_probs(first_states),
            new_log_probs=new_log_probs,
            text_log_probs=self._text_log_probs(states, batch, mentions),
            parents=parents,
            parent_logits=parent_logits,
            edge_probabilities=edge_probabilities,
        )

    def type_log_probs(self, states: Tensor) -> Tensor:
        return self.choices.kind(states).log_softmax(dim=1)

    def new_entity_log_probs(self, states: Tensor) -> Tensor:
        """Returns [state, row of the entity table]."""
        return (self.choices.new(states) @ self.entity_vectors.T).log_softmax(dim=1)

    def score_parents(self, states: Tensor, parents: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns logits as [state, parent], and probabilities as [state, parent, relation]."""
        has_relation = np.zeros((*parents.shape, len(self.relation_vectors)), np.bool_)
        for state, parent in np.argwhere(parents >= 0).tolist():
            edges = self.knowledge.graph.out_edges(parents.item(state, parent))
            has_relation[state, parent, edges.distinct_relations] = True
        logits = (self._vectors_of(parents) * self.choices.parent(states)[:, None]).sum(dim=2)
        relation_logits = (self.choices.relation(states) @ self.relation_vectors.T)[:, None]
        logits = logits + _logit_mask(parents < 0, states.device)
        relation_logits = relation_logits + _logit_mask(~has_relation, states.device)
        return logits, relation_logits.softmax(dim=2)

    def render(
        self, states: Tensor, entities: np.ndarray, prefixes: Sequence[TokenIds]
    ) -> Rendering:
        """Predicts the next token of a mention of each entity, which so far has these tokens."""
        heads = self.choices
        device = states.device
        copy_tokens = np.full((len(entities), MAX_COPY_CANDIDATES), -1)
        matches = np.full_like(copy_tokens, -1)
        statuses = np.zeros(len(entities), np.int64)
        for row, (entity, prefix) in enumerate(zip(entities.tolist(), prefixes, strict=True)):
            candidates = self.knowledge.names.copy_candidates(entity, prefix)
            copy_tokens[row, : len(candidates.tokens)] = candidates.tokens
            matches[row, : len(candidates.tokens)] = candidates.matches
            statuses[row] = candidates.status

        states = states + heads.mix(torch.cat([states, self._vectors_of(entities)], dim=1)).tanh()
        embedded = self.embeddings(
            to_device(copy_tokens.clip(0), device)
        )  # [mention, token, width]
        copy_logits = (embedded @ heads.copy(states)[..., None])[..., 0]
        copy_logits = copy_logits + heads.by_kind[to_device(matches, device)]
        copy_logits = copy_logits + _logit_mask(copy_tokens < 0, device)
        continue_logits, vocabulary_logits = heads.gates(states).T
        continue_logits = continue_logits + heads.by_status[to_device(statuses, device)]
        source_logits = torch.cat([vocabulary_logits[:, None], copy_logits], dim=1)
        return Rendering(continue_logits, states, source_logits.log_softmax(dim=1), copy_tokens)

    def table_rows(self, entities: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.knowledge.table.entities, entities)

    def local_graphs(self, layout: Layout, mentions: Mentions) -> list[slice]:
        """Returns, for each mention, the earlier ones of its text that make its local graph."""
        row, start, end, *_ = mentions
        tokens_before = start if layout.positions is None else layout.positions[row, start]
        horizon = start - np.minimum(tokens_before, self.knowledge.local_graph_tokens)
        oldest = np.searchsorted(row << 32 | end, row << 32 | horizon, "right")
        return [slice(first, mention) for mention, first in enumerate(oldest)]

    def _new_log_probs(self, states: Tensor, rows: Tensor) -> Tensor:
        """Returns [state, candidate]. In training, the only candidate is the true entity."""
        vectors = self.entity_vectors
        if len(vectors) <= BLOCK_ENTITIES:
            return self.new_entity_log_probs(states).gather(1, rows)
        queries = self.choices.new(states)
        if self.training:
            normaliser = sampled_log_partition(queries, vectors, rows[:, 0], self.step)
        else:
            normaliser = log_partition(queries, vectors)
        return (queries[:, None] * vectors[rows]).sum(dim=2) - normaliser[:, None]

    def _text_log_probs(self, states: Tensor, batch: Batch, mentions: Mentions) -> Tensor:
        """Returns [mention, candidate]: the log probability of its tokens, and of its ending."""
        device = states.device
        tokens = batch.targets.token
        firsts = first_target_indices(batch, mentions)
        lengths = mentions.end - mentions.start
        has_next_target = np.append(np.diff(batch.targets.slot) == 1, False)
        # There is a step for each token, and one for the ending if a target follows the mention.
        step_counts = lengths + has_next_target[firsts + lengths - 1]
        steps = [
            (mention, candidate, offset)
            for mention, candidate in np.argwhere(mentions.candidates >= 0).tolist()
            for offset in range(step_counts[mention])
        ]
        mention, candidate, offset = np.array(steps, np.int64).reshape(-1, 3).T
        indices = firsts[mention] + offset
        prefixes = [
            tuple(tokens[first:index].tolist())
            for first, index in zip(firsts[mention], indices, strict=True)
        ]
        entities = mentions.candidates[mention, candidate]
        rendering = self.render(_select_rows(states, indices), entities, prefixes)

        targets = tokens[indices]
        from_vocabulary = self.softmax.scores(rendering.states, targets)[:, None]
        from_copying = _logit_mask(rendering.copy_tokens != targets[:, None], device)
        by_source = rendering.source_log_probs + torch.cat([from_vocabulary, from_copying], dim=1)
        is_token = offset < lengths[mention]
        log_probs = by_source.logsumexp(dim=1) * to_device(is_token, device)
        # Every step but a mention's first also decides whether the mention continues.
        signs = to_device(np.where(is_token, 1, -1), device)
        decisions = F.logsigmoid(rendering.continue_logits * signs)
        log_probs = log_probs + decisions * to_device(offset > 0, device)
        return log_probs.new_zeros(mentions.candidates.shape).index_put(
            (to_device(mention, device), to_device(candidate, device)), log_probs, accumulate=True
        )

    def _parents(self, layout: Layout, mentions: Mentions) -> np.ndarray:
        """Returns [mention, parent]: the distinct candidates in its local graph, padded with -1."""
        by_mention = []
        for local_graph in self.local_graphs(layout, mentions):
            candidates = mentions.candidates[local_graph]
            by_mention.append(np.unique(candidates[candidates >= 0]))
        parents = np.full((len(by_mention), max([1, *map(len, by_mention)])), -1)
        for row, entities in enumerate(by_mention):
            parents[row, : len(entities)] = entities
        return parents

    def _edges_between(
        self, parents: np.ndarray, candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns rows of (mention, candidate, parent, relation), and each such edge's share."""
        edges: list[tuple[int, int, int, int]] = []
        shares: list[float] = []
        for mention, parent in np.argwhere(parents >= 0).tolist():
            outgoing = self.knowledge.graph.out_edges(parents.item(mention, parent))
            leads_to_candidate = candidates[mention, :, None] == outgoing.tails
            for candidate, edge in np.argwhere(leads_to_candidate).tolist():
                edges.append((mention, candidate, parent, outgoing.relations.item(edge)))
                shares.append(outgoing.shares.item(edge))
        return np.array(edges, np.int64).reshape(-1, 4), np.array(shares, np.float32)

    def _vectors_of(self, entities: np.ndarray) -> Tensor:
        return self.entity_vectors[to_device(self.table_rows(entities), self.entity_vectors.device)]


def first_target_indices(batch: Batch, mentions: Mentions) -> np.ndarray:
    """Returns the index of each mention's first token among the batch's targets."""
    target_keys = batch.targets.row << 32 | batch.targets.slot
    return np.searchsorted(target_keys, mentions.row << 32 | mentions.start)


def _gold_entity_log_probs(scores: MentionScores) -> Tensor:
    """Returns the log probability of each mention's type and of its only candidate.

    A related entity's is summed over all parents and edges. Where the local graph is empty, the
    related type's probability goes to the new entities too.
    """
    edge_probabilities = scores.edge_probabilities[:, 0]  # [mention, parent]
    if_related = (scores.parent_logits.softmax(dim=1) * edge_probabilities).sum(dim=1)
    is_new = edge_probabilities.sum(dim=1) == 0
    has_parents = scores.parents[:, 0] >= 0
    new_type = scores.type_log_probs[:, NEW]
    related_type = scores.type_log_probs[:, RELATED]
    new_type = new_type.logaddexp(related_type + _logit_mask(has_parents, related_type.device))
    return torch.where(
        is_new,
        new_type + scores.new_log_probs[:, 0],
        related_type + if_related.clamp(min=MIN_PROBABILITY).log(),
    )


def _in_mention(batch: Batch, mentions: Mentions) -> np.ndarray:
    """Flags the targets that are part of a mention."""
    firsts = first_target_indices(batch, mentions)
    _, indices = spread_ranges(firsts, firsts + mentions.end - mentions.start)
    flags = np.zeros(len(batch.targets.row), np.bool_)
    flags[indices] = True
    return flags


def _logit_mask(is_excluded: np.ndarray, device: torch.device) -> Tensor:
    """Returns what to add to logits so that the excluded ones get no probability."""
    return torch.where(to_device(is_excluded, device), MASKED_LOGIT, 0.0)


def _select_rows(states: Tensor, indices: np.ndarray) -> Tensor:
    return states.index_select(0, to_device(indices, states.device))
