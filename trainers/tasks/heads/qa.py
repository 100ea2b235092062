"""The span of a passage that answers a question: by a transformer's head, or by BiDAF."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.words import find_words
from ...neural.devices import send
from ...neural.objective import summed_loss
from ...neural.transformer.onednn_linear import Linear
from ..backbones import BackboneSource, Passage, real_of
from ..head import Item, Setup, TaskHead, batches_of, small_linear
from ..transformer_backbone import Piece
from ..word_backbone import BiLstm

QUESTION_TOKENS = 64
NEVER = -1e4


def best_span(logits: np.ndarray, longest: int) -> tuple[float, int, int]:
    """From [token, 2], the highest sum of a start and an end that is not before it."""
    ends = np.pad(logits[:, 1], (0, longest - 1), constant_values=-np.inf)
    sums = logits[:, :1] + sliding_window_view(ends, longest)
    start, more = divmod(int(sums.argmax()), longest)
    return float(sums[start, more]), start, start + more


def _units(spans: np.ndarray, answer: Sequence[int]) -> tuple[int, int]:
    """The first and the last that it touches."""
    first = min(int(np.searchsorted(spans[:, 1], answer[0], "right")), len(spans) - 1)
    return first, max(first, int(np.searchsorted(spans[:, 0], answer[1])) - 1)


def _answer(text: str, start: int = 0, end: int = 0) -> Example:
    start = end - len(text[start:end].lstrip())
    return {"answer": (own := text[start:end].rstrip()), "start": start, "end": start + len(own)}


class Reader(TaskHead):
    measure, epochs = "answers", (3, 5)

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        return {"abstains": not all(example["answers"] for example in examples)}

    def logits(self, given: Sequence[Any]) -> Any:
        raise NotImplementedError

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits, starts = self.logits([item.given for item in items])
        wanted = np.array([item.wanted for item in items])  # -1 points at the first slot
        wanted = np.where(wanted < 0, 0, wanted + starts[:, None])
        return summed_loss(logits.transpose(1, 2).flatten(0, 1), wanted.ravel()) / 2

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """The passage's first three words."""
        ends = ([0, *(end for _, end in find_words(e["text"][:200])[:3])][-1] for e in examples)
        return [_answer(e["text"], 0, end) for e, end in zip(examples, ends, strict=True)]

    def passages(self, examples: Sequence[Example]) -> Iterator[tuple[Example, Passage, Passage]]:
        texts = [*dict.fromkeys(example["text"] for example in examples)]
        read = dict(zip(texts, self.base.read(texts), strict=True))
        questions = self.base.read([example["question"].strip() for example in examples])
        return ((e, q, read[e["text"]]) for e, q in zip(examples, questions, strict=True))


class SpanHead(Reader):
    """Devlin et al. (2019). A window that lacks the answer points at its first slot."""

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.output = small_linear(self.base.width, 2)

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items = []
        for example, question, passage in self.passages(examples):
            rows = [*self._rows(question, passage)]
            if not training:
                items.append(Item(sum(map(_size, rows)), (example["text"], rows)))
            elif example["span"] or not example["answers"]:
                first, last = (
                    _units(passage.spans, example["span"]) if example["span"] else (-1, -1)
                )
                for row in rows:
                    _, start, stop = row[1]
                    wanted = (
                        (first - start, last - start) if start <= first <= last < stop else (-1, -1)
                    )
                    items.append(Item(_size(row), row, wanted))
        return items

    def logits(self, given: Sequence[Any]) -> tuple[Tensor, np.ndarray]:
        layout, starts = self.base.lay_out(given)
        padding = send(~layout.real, self.device)[..., None]
        return self.output(self.base.states(layout)).masked_fill(padding, NEVER), starts

    def answer(self, items: Sequence[Item]) -> list[Example]:
        rows = [(number, row) for number, item in enumerate(items) for row in item.given[1]]
        best, nothing = [(-np.inf, 0, 0)] * len(items), np.full(len(items), np.inf)
        for some in batches_of([_size(row) for _, row in rows]):
            logits, slots = self.logits([rows[at][1] for at in some])
            for at, own, slot in zip(some, logits.float().cpu().numpy(), slots, strict=True):
                number, (_, (passage, start, stop)) = rows[at]
                score, first, last = best_span(
                    own[slot : slot + stop - start], self.settings.longest
                )
                span = int(passage.spans[start + first, 0]), int(passage.spans[start + last, 1])
                best[number] = max(best[number], (score, *span))
                nothing[number] = min(nothing[number], own[0].sum())
        return [
            _answer(
                item.given[0], *(() if self.setup.lexicon["abstains"] and none > score else span)
            )
            for item, (score, *span), none in zip(items, best, nothing, strict=True)
        ]

    def their_head(self) -> tuple[str, dict[str, str]] | None:
        if self.base.model_config.causal or self.base.family == "t5":
            return None
        name = "classifier" if self.base.family == "modernbert" else "qa_outputs"
        return "ForQuestionAnswering", {"output": name}

    def _rows(self, question: Passage, passage: Passage) -> Iterator[list[Piece]]:
        asked = Piece(question, 0, min(len(question.ids), QUESTION_TOKENS, self.base.room(2) // 2))
        room, size = self.base.room(2) - asked.stop, len(passage.ids)
        shared = min(self.settings.stride, room // 2)
        for start in range(0, max(1, size - shared), room - shared):
            yield [asked, Piece(passage, start, min(size, start + room))]


def _size(row: Sequence[Piece]) -> int:
    return sum(piece.stop - piece.start for piece in row)


class Highway(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.both = Linear(width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        gate, change = self.both(x).chunk(2, dim=-1)
        return x + gate.sigmoid() * (change.relu() - x)


class Bidaf(Reader):
    """Seo et al. (2017). A slot before the passage stands for no answer."""

    def __init__(self, setup: Setup):
        super().__init__(setup, 0)
        width = 2 * (hidden := self.settings.hidden)
        self.highway = nn.Sequential(Linear(self.base.width, width), Highway(width), Highway(width))
        self.context, self.likeness = BiLstm(width, hidden), Linear(width, 3, bias=False)
        self.modelling = nn.ModuleList(BiLstm(size, hidden) for size in (4 * width, width, width))
        self.start, self.end = Linear(5 * width, 1), Linear(5 * width, 1)
        self.nothing = nn.Parameter(torch.zeros(1, 1, 2))

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items, spans = [], dict[str, np.ndarray]()
        for example, question, passage in self.passages(examples):
            if (text := example["text"]) not in spans:
                spans[text] = np.array(find_words(text) or [(0, 0)])
            span, given = example.get("span"), (question, passage, text, spans[text])
            if not training or span or not example["answers"]:
                items.append(
                    Item(len(passage.words), given, _units(spans[text], span) if span else (-1, -1))
                )
        return items

    def logits(self, given: Sequence[Any]) -> tuple[Tensor, np.ndarray]:
        questions, passages, *_ = zip(*given, strict=True)
        (q, asked, _), (c, real, lengths) = self._read(questions), self._read(passages)
        of_c, of_q, of_both = self.likeness.weight
        likeness = (c @ of_c)[:, :, None] + (q @ of_q)[:, None] + (c * of_both) @ q.transpose(1, 2)
        likeness = likeness.masked_fill(~asked[:, None], NEVER)
        a = likeness.softmax(dim=2) @ q
        b = likeness.amax(dim=2).masked_fill(~real, NEVER).softmax(dim=1)[:, None] @ c
        states = [g := self.dropout(torch.cat([c, a, c * a, c * b], dim=2))]
        for layer in self.modelling:
            states.append(self.dropout(layer(states[-1], lengths)))
        ends = (
            self.start(torch.cat([g, states[2]], dim=2)),
            self.end(torch.cat([g, states[3]], dim=2)),
        )
        logits = torch.cat(ends, dim=2).masked_fill(~real[..., None], NEVER)
        return torch.cat([self.nothing.expand(len(c), -1, -1), logits], dim=1), np.ones(len(c), int)

    def answer(self, items: Sequence[Item]) -> list[Example]:
        logits, found = self.logits([item.given for item in items])[0].float().cpu().numpy(), []
        for own, (*_, text, spans) in zip(logits, (item.given for item in items), strict=True):
            score, first, last = best_span(own[1 : 1 + len(spans)], self.settings.longest)
            abstains = self.setup.lexicon["abstains"] and own[0].sum() > score
            found.append(
                _answer(text, *(() if abstains else (int(spans[first, 0]), int(spans[last, 1]))))
            )
        return found

    def _read(self, passages: Sequence[Passage]) -> tuple[Tensor, Tensor, list[int]]:
        words = [passage.words for passage in passages]
        x = self.highway(self.dropout(self.base(passages)))
        return self.context(x, lengths := [*map(len, words)]), real_of(words, self.device), lengths
