"""A `kglm` is not told which entities a text mentions. Its probabilities sum over them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp, softmax
from torch import Tensor

from ...neural.batches import Batch, Mentions, Targets
from ..predictor import at_targets
from .network import NEW, NONE, RELATED, Grounded, places_of

MOST_CANDIDATES = 4  # of a mention in a given text
MOST_GUESSES = 32  # of the entities that may be mentioned next, and of those being mentioned


def estimated_scores(network: Grounded, batch: Batch, samples: int) -> np.ndarray:
    """Each target's log probability by importance sampling. A mention's is spread over its tokens.

    Annotations are drawn a mention at a time, among the linker's candidates and no entity, in
    proportion to the model's own probability of the choice and the mention's tokens. They are
    drawn afresh by their weights each time, as in a particle filter. Annotations that the linker
    does not offer add nothing, so the estimate errs towards a higher perplexity.
    """
    layout, wanted, mentions = batch.layout, batch.targets, batch.layout.mentions or Mentions.none()
    following, is_read = np.roll(layout.ids, -1, axis=1), np.zeros(layout.ids.shape, np.bool_)
    following[wanted.row, wanted.slot], is_read[wanted.row, wanted.slot] = wanted.token, True
    is_read = np.flip(np.logical_or.accumulate(np.flip(is_read, 1), 1), 1)  # with what leads up
    whole = Batch(layout, Targets.of(following, is_read))
    states = at_targets(network.read(layout), whole)
    candidates = mentions.candidates[:, :MOST_CANDIDATES]
    candidates = np.where(network.knowledge.graph.has(candidates), candidates, -1)
    mentions = mentions._replace(candidates=candidates).where(
        candidates.max(axis=1, initial=-1) >= 0
    )
    plain = network.choices.kind(states).log_softmax(dim=1)[:, NONE]
    logs = _array(plain + network.softmax.scores(states, whole.targets.token))
    options, near = network.options(states, whole, mentions), network.within_reach(layout, mentions)
    kinds, new, spelled, logits, reached = map(_array, options[:3] + options[4:])
    chosen, random = np.full((samples, len(near)), -1), np.random.default_rng(0)
    for number, first in enumerate(places_of(whole, mentions)):
        own = slice(first, first + mentions.end[number] - mentions.start[number])
        candidates = mentions.candidates[number]
        parents = options.parents[number]
        holds = (chosen[:, near[number], None] == parents).any(axis=1) & (parents >= 0)
        related = softmax(np.where(holds, logits[number], -1e9), axis=1) @ reached[number].T
        related = np.where(holds.any(axis=1)[:, None], related, np.exp(new[number]))
        chances = (
            np.exp(kinds[number, NEW] + new[number]) + np.exp(kinds[number, RELATED]) * related
        )
        weights = np.where(candidates >= 0, np.log(chances + 1e-300) + spelled[number], -np.inf)
        weights = np.column_stack([np.full(samples, logs[own].sum()), weights])
        logs[own] = (np.asarray(logsumexp(weights)) - np.log(samples)) / (own.stop - own.start)
        drawn = random.choice(weights.size, samples, p=softmax(weights.ravel()))
        kept, choice = np.divmod(drawn, weights.shape[1])
        chosen[:, near[number]] = chosen[kept, near[number]]
        chosen[:, number] = np.append(-1, candidates)[choice]
    return logs[np.cumsum(is_read).reshape(is_read.shape)[wanted.row, wanted.slot] - 1]


class Belief(NamedTuple):
    """What a text that is being written is taken to have mentioned, and to be amid."""

    ages: dict[int, int]  # of the entities in its local graph, in tokens
    entities: np.ndarray = np.zeros(0, np.int64)  # whose mention its last token may be part of
    begun: tuple[tuple[int, ...], ...] = ()  # the tokens of each of those mentions
    chances: np.ndarray = np.zeros(0)


class Forecast:
    """The probabilities of the next token, over no entity and the likeliest ones."""

    def __init__(self, network: Grounded, state: Tensor, belief: Belief):
        self._ages, self._reach = belief.ages, network.knowledge.reach
        going = network.render(state.expand(len(belief.begun), -1), belief.entities, belief.begun)
        goes_on = belief.chances * _array(going.goes_on.sigmoid())
        free, stops = max(0.0, 1 - goes_on.sum()), belief.chances - goes_on
        # If a new mention follows, the one before it has ended, and is in the local graph.
        self._ended = {int(e): 0 for e in belief.entities[stops > free / 2]}
        kinds = _array(network.choices.kind(state).softmax(dim=0))
        entities, chances = _next_entities(network, state, kinds, self._ages | self._ended)
        self._entities = np.concatenate([belief.entities, entities])
        self._begun = (*belief.begun, *[()] * len(entities))
        found = network.render(state.expand(len(self._begun), -1), self._entities, self._begun)
        words = _array(network.softmax.log_chances(torch.cat([state[None], found.states])).exp())
        sources = _array(found.sources.exp())
        words[1:] *= sources[:, :1]
        np.add.at(words[1:], (np.arange(len(sources))[:, None], found.copies), sources[:, 1:])
        weights = np.concatenate(
            [[free * kinds[NONE]], goes_on, free * (1 - kinds[NONE]) * chances]
        )
        self._joint, self._going = words * weights[:, None], len(goes_on)
        self.logs = np.log(self._joint.sum(axis=0) + 1e-300)

    def after(self, token: int) -> Belief:
        chances = self._joint[1:, token] / (self._joint[:, token].sum() + 1e-300)
        ages = self._ages | (self._ended if chances[: self._going].sum() < 0.5 else {})
        ages = {entity: age + 1 for entity, age in ages.items() if age + 1 < self._reach}
        best = np.argsort(-chances)[: min(MOST_GUESSES, (chances > 1e-4).sum())]
        begun = tuple((*self._begun[number], token) for number in best)
        return Belief(ages, self._entities[best], begun, chances[best])


def _next_entities(
    network: Grounded, state: Tensor, kinds: np.ndarray, local: dict[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest, if one is mentioned, and their shares among themselves."""
    chances = _array(network.new_entities(state[None])[0].exp())
    chances *= kinds[NEW] + kinds[RELATED] * (not local)
    if local:
        logits, relations = network.related_entities(state[None], np.array([[*local]]))
        shares = kinds[RELATED] * _array(logits[0].softmax(dim=0)[:, None] * relations[0])
        for parent, own in zip(local, shares, strict=True):
            edges = network.knowledge.graph.edges(parent)
            np.add.at(chances, network.rows_of(edges.tails), own[edges.relations] * edges.shares)
    best = np.argpartition(-chances, min(MOST_GUESSES, len(chances)) - 1)[:MOST_GUESSES]
    return network.knowledge.table.entities[best], chances[best] / chances[best].sum()


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().double().numpy()
