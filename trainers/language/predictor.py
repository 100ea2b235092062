"""What all networks that predict the next token share: their losses, and reading on from a past."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...schemas.methods.language import UnlikelihoodSettings, gold_share
from ..neural import noise
from ..neural.batches import Batch, Layout
from ..neural.devices import send
from ..neural.objective import Objective
from ..neural.transformer.blocks import LayerCache
from ..neural.transformer.model_config import ModelConfig
from .decoding import REPEAT, write_greedily
from .networks.softmax import Softmax
from .unlikelihood import earlier_tokens, in_repeats, unlikelihood

REHEARSED_TOKENS = 128  # of a prompt and what is written after it, for the penalty on repeats


class Predictor(Objective):
    encoder: Any  # it has the embeddings, as `tokens`
    # A long text is scored in windows of `reach` tokens, each with `overlap` of the one before.
    reach: int
    overlap: int

    def __init__(self, shape: ModelConfig, end: int, settings: Any = None):
        """One that is only used needs no `settings`."""
        super().__init__()
        self.model_config, self.end, self._period = shape, end, settings.period if settings else 1
        self._how = how = (
            settings if isinstance(settings, UnlikelihoodSettings) else UnlikelihoodSettings()
        )
        more = {"unlikelihood": how.unlikelihood, "repeats": float(how.sequence_unlikelihood > 0)}
        self.terms = {"next": 1.0} | {term: weight for term, weight in more.items() if weight}
        self._carried: dict[int, LayerCache] = {}

    @property
    def softmax(self) -> Softmax:
        raise NotImplementedError

    def read(self, layout: Layout, past: LayerCache | None = None) -> Tensor:
        """[row, slot, width]. It goes on from a `past`, and brings that up to date."""
        raise NotImplementedError

    def read_with_keys(
        self, layout: Layout, past: LayerCache | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states, and those by which like contexts are looked up."""
        return (states := self.read(layout, past)), states

    def favour(self, frequencies: np.ndarray) -> None:
        """Starts it off at these frequencies of the tokens, if it has a bias."""

    def scores(self, batch: Batch) -> np.ndarray:
        """The log probability of each target."""
        states = at_targets(self.read(batch.layout), batch)
        return self.softmax.scores(states, batch.targets.token).cpu().numpy()

    def counts(self, batch: Batch) -> dict[str, int]:
        counts = dict.fromkeys(self.terms, len(batch.targets.row) * self.training)
        written = self._rehearsal(batch)[1] * int(batch.scored.sum())
        return counts | {"next": len(batch.targets.row), "repeats": written}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        lane, answers = int(batch.labels[0]) if len(batch.labels) else -1, batch.targets.token
        goes_on = lane >= 0 and (self.step - 1) % self._period
        past = self._carried.pop(lane) if goes_on else {} if self._period > 1 else None
        states = self.read(self._mixed(batch, past), past)
        if past:
            self._carried[lane] = {name: value.detach() for name, value in past.items()}
        states, losses = self._regularised(states, batch)
        if self._how.unlikelihood and self.training:
            rows = np.column_stack([answers, batch.layout.ids[batch.targets.row]])
            logs = self.softmax.log_chances(states).gather(1, send(rows, states.device))
            losses["next"] = -logs[:, 0].sum()
            losses["unlikelihood"] = unlikelihood(logs[:, 1:], earlier_tokens(batch, self.end))
        else:
            losses["next"] = self.softmax.loss(states, answers)
        if self._rehearsal(batch)[1]:
            losses["repeats"] = self._repeats(batch)
        return {term: losses.get(term, losses["next"].detach() * 0) for term in self.terms}

    def _regularised(self, states: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The targets' states, as the softmax is to get them, and any penalties on them."""
        return at_targets(states, batch), {}

    def _mixed(self, batch: Batch, past: LayerCache | None) -> Layout:
        """Scheduled sampling in two passes: some inputs become samples of the first."""
        layout, (row, slot, *_) = batch.layout, batch.targets
        if not self.training or self._how.sampling == "none":
            return layout
        with self._as_in_use():
            states = at_targets(self.read(layout, past and dict(past)), batch)
            assert layout.positions is not None
            is_fed = np.pad(layout.positions > 0, ((0, 0), (0, 1)))[row, slot + 1]
            is_fed &= noise.draw(self, row) >= gold_share(self._how, self.step)
            sums = self.softmax.log_chances(states[send(is_fed, states.device)]).exp().cumsum(1)
            shares = send(noise.draw(self, row[is_fed]), sums.device)
            drawn = (sums < shares[:, None] * sums[:, -1:]).sum(dim=1)
        ids = layout.ids.copy()
        ids[row[is_fed], slot[is_fed] + 1] = drawn.cpu().numpy()
        return layout._replace(ids=ids)

    def _rehearsal(self, batch: Batch) -> tuple[int, int]:
        """The tokens of a prompt, and those that it writes in this step."""
        share, total = self._how.sequence_unlikelihood, min(self.reach, REHEARSED_TOKENS)
        is_due = self.training and int(self.step * share) > int((self.step - 1) * share)
        prompt = min(batch.layout.ids.shape[1], total // 3)
        return prompt, max(total - prompt, REPEAT) * is_due

    def _repeats(self, batch: Batch) -> Tensor:
        size, count = self._rehearsal(batch)
        prompts, follower = batch.layout.ids[:, :size], Follower(self)
        with self._as_in_use():
            written = write_greedily(follower.log_chances, prompts, count)
        states = self.read(Layout.full(np.hstack([prompts, written[:, :-1]])))[:, size - 1 :]
        penalised = in_repeats(written) & batch.scored[:, None]
        states = states.flatten(0, 1).index_select(
            0, send(np.flatnonzero(penalised), states.device)
        )
        return unlikelihood(self.softmax.scores(states, written[penalised]), penalised[penalised])

    @contextmanager
    def _as_in_use(self) -> Iterator[None]:
        self.eval()
        with torch.no_grad():
            yield
        self.train()
        torch.clear_autocast_cache()  # its copies of the weights would pass no gradient on


def at_targets(states: Tensor, batch: Batch) -> Tensor:
    places = batch.targets.row * states.shape[1] + batch.targets.slot
    return states.flatten(0, 1).index_select(0, send(places, states.device))


class Follower:
    """Reads texts as they are written. Past the network's length, it starts anew on their ends."""

    def __init__(self, network: Predictor):
        self._network, self._past, self._ids = network, LayerCache(), None

    @torch.no_grad()
    def states(self, rows: np.ndarray, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        """The last of each row, and its key."""
        if self._ids is not None and not np.array_equal(rows, np.arange(len(self._ids))):
            self._past = {
                name: value[send(rows, value.device)] for name, value in self._past.items()
            }
        self._ids = ids if self._ids is None else np.hstack([self._ids[rows], ids])
        if (most := self._network.model_config.longest) and self._ids.shape[1] > most:
            self._past, self._ids = {}, (ids := self._ids[:, -(most - most // 4) :])
        states, keys = self._network.read_with_keys(Layout.full(ids), self._past)
        return states[:, -1], keys[:, -1]

    @torch.no_grad()
    def log_chances(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return self._network.softmax.log_chances(self.states(rows, ids)[0]).cpu().numpy()
