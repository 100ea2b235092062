"""The arc-standard parser of Chen and Manning (2014), with ReLU in place of their cube."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....transforms.text.labelled.files import Example
from ...neural.devices import send
from ...neural.objective import summed_loss
from ...neural.transformer.onednn_linear import Linear
from ..backbones import pick
from ..head import Item, Setup
from .parse import Parser

SHIFT, LEFT, RIGHT = range(3)
WORDS, CHILDREN = 18, 12  # that it looks at; the children are the last of those
WORD, LABEL = 64, 16  # widths
NOBODY = -1


class Configuration:
    """Words count from 1, after the root."""

    def __init__(self, size: int):
        self.size, self.stack, self.next = size, [0], 1
        self.heads, self.labels = [NOBODY] * (size + 2), [NOBODY] * (size + 2)
        # Each word's children on its left and right, with the outermost last. The last is nobody's.
        self._sides = [[[NOBODY] * 2 for _ in self.heads] for _ in range(2)]

    @property
    def is_done(self) -> bool:
        return self.next > self.size and len(self.stack) == 1

    def legal(self) -> tuple[bool, bool, bool]:
        """The root takes its one child last."""
        waits, depth = self.next <= self.size, len(self.stack)
        return waits, depth > 2, depth > 2 or (depth == 2 and not waits)

    def move(self, move: int, label: int = 0) -> None:
        if move == SHIFT:
            self.stack.append(self.next)
            self.next += 1
        else:
            child = self.stack.pop(-2 if move == LEFT else -1)
            self.heads[child], self.labels[child] = self.stack[-1], label
            self._sides[move == RIGHT][self.stack[-1]].append(child)

    def features(self) -> list[int]:
        """Three words of the stack and of the buffer, the top two's children, and their labels."""
        top = [NOBODY, NOBODY, *self.stack[-3:]][-3:]
        ahead = [n if n <= self.size else NOBODY for n in range(self.next, self.next + 3)]
        children = [
            child
            for word in top[1:]
            for side in self._sides
            for child in (*side[word][-2:], side[side[word][-1]][-1])
        ]
        return top + ahead + children + [self.labels[child] for child in children]


def oracle(heads: Sequence[int]) -> list[int] | None:
    """The moves that build a tree, or None if it is not projective."""
    state, above, moves = Configuration(len(heads)), [NOBODY, *heads], []
    lacking = np.bincount(heads, minlength=len(above))
    while not state.is_done:
        (second, top), (can_shift, can_left, can_right) = [NOBODY, *state.stack][-2:], state.legal()
        if can_left and above[second] == top and not lacking[second]:
            moves.append(LEFT)
        elif can_right and above[top] == second and not lacking[top]:
            moves.append(RIGHT)
        elif can_shift:
            moves.append(SHIFT)
        else:
            return None
        state.move(moves[-1])
        lacking[state.stack[-1]] -= moves[-1] != SHIFT
    return moves


class Transitions(Parser):
    """Its classes are the shift, then each label to the left, then each to the right."""

    epochs = (8, 15)

    def __init__(self, setup: Setup):
        super().__init__(setup, 0)
        self.narrow = Linear(self.width, WORD)
        self.children_labels = nn.Embedding(1 + len(self.labels), LABEL)
        self.hidden = Linear(WORDS * WORD + CHILDREN * LABEL, 4 * self.settings.hidden)
        self.output = Linear(4 * self.settings.hidden, 1 + 2 * len(self.labels))
        self._moves = np.repeat([SHIFT, LEFT, RIGHT], [1, len(self.labels), len(self.labels)])

    def wanted(self, example: Example) -> Any:
        heads, labels = super().wanted(example)
        if (moves := oracle(heads)) is None:
            self.flaws["Training sentences left out, whose arcs cross"] += 1
            return None
        state, rows = Configuration(len(heads)), []
        for move in moves:
            label = 0 if move == SHIFT else labels[state.stack[-2 if move == LEFT else -1] - 1]
            rows.append([*state.features(), move and 1 + label + (move - 1) * len(self.labels)])
            state.move(move, label)
        return np.array(rows, np.int32)

    def count(self, item: Item) -> int:
        return len(item.wanted)

    def words(self, items: Sequence[Item]) -> Tensor:
        """[row, word, width], with nobody first."""
        return F.pad(self.narrow(self.states(items)), (0, 0, 1, 0))

    def logits(self, words: Tensor, rows: np.ndarray, features: np.ndarray) -> Tensor:
        features = features.astype(np.int64) + 1
        seen = pick(words.flatten(0, 1), rows[:, None] * words.shape[1] + features[:, :WORDS])
        labels = self.children_labels(send(features[:, WORDS:], self.device))
        hidden = self.hidden(torch.cat([seen.flatten(1), labels.flatten(1)], dim=1))
        return self.output(self.dropout(hidden.relu(), rows))

    def loss(self, items: Sequence[Item]) -> Tensor:
        table = np.concatenate([item.wanted for item in items])
        rows = np.arange(len(items)).repeat([*map(self.count, items)])
        return summed_loss(
            self.logits(self.words(items), rows, table[:, :-1]), table[:, -1].astype(np.int64)
        )

    def answer(self, items: Sequence[Item]) -> list[Example]:
        words, states = self.words(items), [Configuration(item.size) for item in items]
        chances = [np.zeros((item.size, len(self.labels))) for item in items]
        while rows := [row for row, state in enumerate(states) if not state.is_done]:
            features = np.array([states[row].features() for row in rows])
            logits = self.logits(words, np.array(rows), features).float().cpu().numpy()
            is_legal = np.array([states[row].legal() for row in rows])[:, self._moves]
            for row, own, best in zip(
                rows, logits, np.where(is_legal, logits, -np.inf).argmax(axis=1), strict=True
            ):
                state, move = states[row], int(self._moves[best])
                if move != SHIFT:
                    chances[row][state.stack[-2 if move == LEFT else -1] - 1] = own[
                        self._moves == move
                    ]
                state.move(move, int(best - 1) % len(self.labels))
        return [
            self.told(state.heads[1:-1], own) for state, own in zip(states, chances, strict=True)
        ]
