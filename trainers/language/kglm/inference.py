"""A `kglm` is not told which entities a text mentions, so its probabilities sum over them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp, softmax
from torch import Tensor

from ...neural.batches import Batch, Mentions, Targets
from ..predictor import at_targets
from .copying import TokenIds
from .network import NEW, NO_MENTION, RELATED, KglmNetwork, first_target_indices

MAX_CANDIDATES = 4  # for each mention in a text that is scored
MAX_HYPOTHESES = 32  # entities that may be mentioned next, and as many that are being mentioned
MIN_HYPOTHESIS_PROBABILITY = 1e-4
TINY = 1e-300  # keeps logarithms and quotients finite


def estimate_log_probs(network: KglmNetwork, batch: Batch, samples: int) -> np.ndarray:
    """Estimates each target's log probability by importance sampling.

    Annotations are drawn a mention at a time, among the linker's candidates and no entity, in
    proportion to the model's own probability of the choice and the mention's tokens. They are
    resampled by their weights each time, as in a particle filter. Annotations that the linker
    does not offer add nothing, so the estimate errs towards a higher perplexity. A mention's log
    probability is spread evenly over its tokens.
    """
    layout = batch.layout
    extended, target_indices = _with_context_as_targets(batch)
    states = at_targets(network.read(layout), extended)
    mentions = _with_usable_candidates(network, layout.mentions or Mentions.none())
    no_mention = network.type_log_probs(states)[:, NO_MENTION]
    log_probs = _to_numpy(no_mention + network.softmax.scores(states, extended.targets.token))

    scores = network.score_mentions(states, extended, mentions)
    type_log_probs = _to_numpy(scores.type_log_probs)
    new_log_probs = _to_numpy(scores.new_log_probs)
    text_log_probs = _to_numpy(scores.text_log_probs)
    parent_logits = _to_numpy(scores.parent_logits)
    edge_probabilities = _to_numpy(scores.edge_probabilities)

    def entity_probabilities(mention: int, local_entities: np.ndarray) -> np.ndarray:
        """Takes each sample's local graph, and returns [sample, candidate]."""
        parents = scores.parents[mention]
        has_parent = (local_entities[..., None] == parents).any(axis=1) & (parents >= 0)
        parent_probabilities = softmax(np.where(has_parent, parent_logits[mention], -1e9), axis=1)
        if_related = parent_probabilities @ edge_probabilities[mention].T
        has_any_parent = has_parent.any(axis=1)[:, None]
        if_related = np.where(has_any_parent, if_related, np.exp(new_log_probs[mention]))
        as_new = np.exp(type_log_probs[mention, NEW] + new_log_probs[mention])
        return as_new + np.exp(type_log_probs[mention, RELATED]) * if_related

    local_graphs = network.local_graphs(layout, mentions)
    annotations = np.full((samples, len(local_graphs)), -1)  # each sample's entity for a mention
    random = np.random.default_rng(0)
    for mention, first in enumerate(first_target_indices(extended, mentions)):
        length = mentions.end[mention] - mentions.start[mention]
        tokens = slice(first, first + length)
        candidates = mentions.candidates[mention]
        local_graph = local_graphs[mention]

        probabilities = entity_probabilities(mention, annotations[:, local_graph])
        as_entity = np.log(probabilities + TINY) + text_log_probs[mention]
        as_entity = np.where(candidates >= 0, as_entity, -np.inf)
        as_plain_words = np.full(samples, log_probs[tokens].sum())
        log_weights = np.column_stack([as_plain_words, as_entity])  # [sample, choice]
        log_probs[tokens] = (np.asarray(logsumexp(log_weights)) - np.log(samples)) / length

        drawn = random.choice(log_weights.size, samples, p=softmax(log_weights.ravel()))
        ancestors, choices = np.divmod(drawn, log_weights.shape[1])
        annotations[:, local_graph] = annotations[ancestors, local_graph]
        annotations[:, mention] = np.append(-1, candidates)[choices]
    return log_probs[target_indices]


def _with_context_as_targets(batch: Batch) -> tuple[Batch, np.ndarray]:
    """Makes every slot up to a row's last target a target, since its mentions are sampled too.

    Also returns the indices of the original targets among the new ones.
    """
    layout = batch.layout
    row, slot, token, *_ = batch.targets
    next_tokens = np.roll(layout.ids, -1, axis=1)
    next_tokens[row, slot] = token
    is_target = np.zeros(layout.ids.shape, np.bool_)
    is_target[row, slot] = True
    is_included = np.logical_or.accumulate(is_target[:, ::-1], axis=1)[:, ::-1]
    indices = np.cumsum(is_included).reshape(is_included.shape)[row, slot] - 1
    return Batch(layout, Targets.of(next_tokens, is_included)), indices


def _with_usable_candidates(network: KglmNetwork, mentions: Mentions) -> Mentions:
    candidates = mentions.candidates[:, :MAX_CANDIDATES]
    candidates = np.where(network.knowledge.graph.has_vector(candidates), candidates, -1)
    return mentions._replace(candidates=candidates).where((candidates >= 0).sum(axis=1) > 0)


class Belief(NamedTuple):
    """What a text that is being generated is taken to have mentioned, and to be mentioning."""

    ages: dict[int, int]  # for each entity of the local graph, the tokens since its mention
    # These have an entry for each open mention, of which the last token may be a part.
    entities: np.ndarray = np.zeros(0, np.int64)
    prefixes: tuple[TokenIds, ...] = ()
    probabilities: np.ndarray = np.zeros(0)


class Forecast:
    """The distribution of the next token, summed over three groups of hypotheses.

    The token is in no mention, continues an open mention, or starts one of a likely entity.
    """

    def __init__(self, network: KglmNetwork, state: Tensor, belief: Belief):
        self._ages = belief.ages
        self._max_age = network.knowledge.local_graph_tokens
        self._open_count = len(belief.prefixes)

        open_states = state.expand(self._open_count, -1)
        rendering = network.render(open_states, belief.entities, belief.prefixes)
        continuing = belief.probabilities * _to_numpy(rendering.continue_logits.sigmoid())
        ending = belief.probabilities - continuing
        outside = max(0.0, 1 - continuing.sum())
        # If a new mention follows, the one before it has ended, and is in the local graph.
        self._ended = {int(entity): 0 for entity in belief.entities[ending > outside / 2]}

        types = _to_numpy(network.choices.kind(state).softmax(dim=0))
        entities, shares = _likely_entities(network, state, types, list(self._ages | self._ended))
        self._entities = np.concatenate([belief.entities, entities])
        self._prefixes = belief.prefixes + ((),) * len(entities)

        no_mention = outside * types[NO_MENTION]
        starting = outside * (1 - types[NO_MENTION]) * shares
        priors = np.concatenate([[no_mention], continuing, starting])
        self._joint = self._token_probabilities(network, state) * priors[:, None]
        self.log_probs = np.log(self._joint.sum(axis=0) + TINY)

    def after(self, token: int) -> Belief:
        """Returns the posterior, once this token has been chosen."""
        posteriors = self._joint[1:, token] / (self._joint[:, token].sum() + TINY)
        has_ended = posteriors[: self._open_count].sum() < 0.5
        ages = self._ages | self._ended if has_ended else self._ages
        ages = {entity: age + 1 for entity, age in ages.items() if age + 1 < self._max_age}
        count = min(MAX_HYPOTHESES, (posteriors > MIN_HYPOTHESIS_PROBABILITY).sum())
        best = np.argsort(-posteriors)[:count]
        prefixes = tuple((*self._prefixes[hypothesis], token) for hypothesis in best)
        return Belief(ages, self._entities[best], prefixes, posteriors[best])

    def _token_probabilities(self, network: KglmNetwork, state: Tensor) -> np.ndarray:
        """Returns [hypothesis, vocabulary]. Row 0 is for no mention."""
        count = len(self._prefixes)
        rendering = network.render(state.expand(count, -1), self._entities, self._prefixes)
        states = torch.cat([state[None], rendering.states])
        probabilities = _to_numpy(network.softmax.log_probs(states).exp())
        sources = _to_numpy(rendering.source_log_probs.exp())
        in_mentions = probabilities[1:]
        in_mentions *= sources[:, :1]
        np.add.at(in_mentions, (np.arange(count)[:, None], rendering.copy_tokens), sources[:, 1:])
        return probabilities


def _likely_entities(
    network: KglmNetwork, state: Tensor, type_probabilities: np.ndarray, local_graph: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the likeliest entities of a mention that starts here, and their relative shares."""
    new, related = type_probabilities[NEW], type_probabilities[RELATED]
    probabilities = _to_numpy(network.new_entity_log_probs(state[None])[0].exp())
    if local_graph:
        probabilities *= new
        [logits], [relations] = network.score_parents(state[None], np.array([local_graph]))
        by_parent = related * _to_numpy(logits.softmax(dim=0)[:, None] * relations)
        for parent, by_relation in zip(local_graph, by_parent, strict=True):
            edges = network.knowledge.graph.out_edges(parent)
            rows = network.table_rows(edges.tails)
            np.add.at(probabilities, rows, by_relation[edges.relations] * edges.shares)
    else:
        probabilities *= new + related
    count = min(MAX_HYPOTHESES, len(probabilities))
    best = np.argpartition(-probabilities, count - 1)[:count]
    return network.knowledge.table.entities[best], probabilities[best] / probabilities[best].sum()


def _to_numpy(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()
