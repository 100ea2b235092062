"""The span of a passage that answers a question: by a transformer's head, or by BiDAF."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from ....schemas.config.tasks import QaSettings, TaskSettings
from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.words import Span, find_words
from ...neural.batches import batches_by_size
from ...neural.devices import to_device
from ...neural.objective import summed_loss
from ...neural.transformer.onednn_linear import Linear
from ..backbones import MASKED_LOGIT, BackboneInput, BackboneSource, length_mask
from ..head import HeadSetup, HfHead, Item, Lexicon, TaskHead, bert_linear
from ..transformer_backbone import TextSlice
from ..word_backbone import BiLstm

MAX_QUESTION_TOKENS = 64
NO_ANSWER = (-1, -1)  # as a target, it points at the first position of the row


def best_span(logits: np.ndarray, max_length: int) -> tuple[float, int, int]:
    """Takes [token, start or end], and returns the best span's score, first and last token."""
    end_logits = np.pad(logits[:, 1], (0, max_length - 1), constant_values=-np.inf)
    scores = logits[:, :1] + sliding_window_view(end_logits, max_length)  # [first, last - first]
    first, offset = divmod(int(scores.argmax()), max_length)
    return float(scores[first, offset]), first, first + offset


def _covering_range(char_spans: np.ndarray, answer: Span) -> tuple[int, int]:
    """Returns the first and the last of the tokens or words that the answer touches."""
    first = min(int(np.searchsorted(char_spans[:, 1], answer[0], "right")), len(char_spans) - 1)
    last = int(np.searchsorted(char_spans[:, 0], answer[1])) - 1
    return first, max(first, last)


def _prediction(text: str, char_start: int = 0, char_end: int = 0) -> Example:
    """Strips whitespace from the span. The default, an empty span, means no answer."""
    char_start = char_end - len(text[char_start:char_end].lstrip())
    answer = text[char_start:char_end].rstrip()
    return {"answer": answer, "start": char_start, "end": char_start + len(answer)}


def _can_train_on(example: Example) -> bool:
    """A question whose answers are not found in the passage has no target."""
    return bool(example.get("span")) or not example["answers"]


class ExtractiveQa(TaskHead):
    """A target is the first and the last position of the answer in the passage, or NO_ANSWER."""

    settings: QaSettings
    measure = "answers"
    pretrained_epochs = 3
    scratch_epochs = 5

    @classmethod
    def build_lexicon(
        cls, examples: Sequence[Example], settings: TaskSettings, source: BackboneSource
    ) -> Lexicon:
        return {"abstains": not all(example["answers"] for example in examples)}

    def logits(self, inputs: Sequence[Any]) -> tuple[Tensor, np.ndarray]:
        """Returns [row, position, start or end], and where each row's passage starts."""
        raise NotImplementedError

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits, passage_starts = self.logits([item.inputs for item in items])
        targets = np.array([item.target for item in items])
        positions = np.where(targets < 0, 0, targets + passage_starts[:, None])
        return summed_loss(logits.transpose(1, 2).flatten(0, 1), positions.ravel()) / 2

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """Answers with the passage's first three words."""
        predictions = []
        for example in examples:
            words = find_words(example["text"][:200])[:3]
            predictions.append(_prediction(example["text"], 0, words[-1][1] if words else 0))
        return predictions

    def tokenize_pairs(
        self, examples: Sequence[Example]
    ) -> Iterator[tuple[Example, BackboneInput, BackboneInput]]:
        """Yields each example with its question and its passage. A passage is tokenized once."""
        texts = list(dict.fromkeys(example["text"] for example in examples))
        passages = dict(zip(texts, self.base.tokenize(texts), strict=True))
        questions = self.base.tokenize([example["question"].strip() for example in examples])
        for example, question in zip(examples, questions, strict=True):
            yield example, question, passages[example["text"]]

    def abstains(self, no_answer_score: float, best_score: float) -> bool:
        """Only a model that has been trained on unanswerable questions ever does."""
        return self.setup.lexicon["abstains"] and no_answer_score > best_score


class _QaWindow(NamedTuple):
    question: TextSlice
    passage: TextSlice

    @property
    def size(self) -> int:
        return sum(part.stop - part.start for part in self)


class TransformerQa(ExtractiveQa):
    """The span head of Devlin et al. (2019), on overlapping windows of the passage.

    In training each window is an item. In prediction an item has the text and all of its windows.
    """

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        self.output = bert_linear(self.base.width, 2)

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items = []
        for example, question, passage in self.tokenize_pairs(examples):
            windows = list(self._windows(question, passage))
            if not training:
                size = sum(window.size for window in windows)
                items.append(Item(size, inputs=(example["text"], windows)))
            elif _can_train_on(example):
                span = example["span"]
                first, last = _covering_range(passage.char_spans, span) if span else NO_ANSWER
                for window in windows:
                    _, start, stop = window.passage
                    has_answer = start <= first <= last < stop
                    target = (first - start, last - start) if has_answer else NO_ANSWER
                    items.append(Item(window.size, window, target))
        return items

    def logits(self, inputs: Sequence[_QaWindow]) -> tuple[Tensor, np.ndarray]:
        layout, passage_starts = self.base.collate(inputs)
        is_padding = to_device(~layout.real, self.device)[..., None]
        logits = self.output(self.base.states(layout))
        return logits.masked_fill(is_padding, MASKED_LOGIT), passage_starts

    def answer(self, items: Sequence[Item]) -> list[Example]:
        texts, windows_by_item = zip(*(item.inputs for item in items), strict=True)
        windows = [window for item_windows in windows_by_item for window in item_windows]
        item_of_window = np.arange(len(items)).repeat(list(map(len, windows_by_item)))
        best = [(-np.inf, 0, 0)] * len(items)  # a score, and a span of characters
        no_answer_scores = np.full(len(items), np.inf)  # the lowest over an item's windows
        for batch in batches_by_size([window.size for window in windows]):
            logits, passage_starts = self.logits([windows[index] for index in batch])
            rows = zip(batch, logits.float().cpu().numpy(), passage_starts, strict=True)
            for index, row, passage_start in rows:
                item = item_of_window[index]
                best[item] = max(best[item], self._best_in(windows[index], row[passage_start:]))
                no_answer_scores[item] = min(no_answer_scores[item], row[0].sum())

        predictions = []
        for text, (score, start, end), no_answer in zip(texts, best, no_answer_scores, strict=True):
            abstains = self.abstains(no_answer, score)
            predictions.append(_prediction(text) if abstains else _prediction(text, start, end))
        return predictions

    def hf_head(self) -> HfHead | None:
        if self.base.model_config.causal or self.base.family == "t5":
            return None
        name = "classifier" if self.base.family == "modernbert" else "qa_outputs"
        return HfHead("ForQuestionAnswering", {"output": name})

    def _best_in(self, window: _QaWindow, passage_logits: np.ndarray) -> tuple[float, int, int]:
        """Returns the score of the window's best span, and that span in characters."""
        passage, start, stop = window.passage
        score, first, last = best_span(passage_logits[: stop - start], self.settings.longest)
        char_spans = passage.char_spans[start:stop]
        return score, int(char_spans[first, 0]), int(char_spans[last, 1])

    def _windows(self, question: BackboneInput, passage: BackboneInput) -> Iterator[_QaWindow]:
        max_tokens = self.base.max_text_tokens(texts_per_row=2)
        question_length = min(len(question.ids), MAX_QUESTION_TOKENS, max_tokens // 2)
        window_length = max_tokens - question_length
        overlap = min(self.settings.stride, window_length // 2)
        length = len(passage.ids)
        for start in range(0, max(1, length - overlap), window_length - overlap):
            yield _QaWindow(
                question=TextSlice(question, 0, question_length),
                passage=TextSlice(passage, start, min(length, start + window_length)),
            )


class Highway(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.both = Linear(width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        gate, transformed = self.both(x).chunk(2, dim=-1)
        return x + gate.sigmoid() * (transformed.relu() - x)


class _BidafInputs(NamedTuple):
    question: BackboneInput
    passage: BackboneInput
    text: str
    word_spans: np.ndarray  # [word, 2], in characters


class Bidaf(ExtractiveQa):
    """Seo et al. (2017), with an added position before the passage that stands for no answer."""

    def __init__(self, setup: HeadSetup):
        super().__init__(setup, lstm_layers=0)
        hidden = self.settings.hidden
        width = 2 * hidden
        self.highway = nn.Sequential(Linear(self.base.width, width), Highway(width), Highway(width))
        self.context = BiLstm(width, hidden)
        self.likeness = Linear(width, 3, bias=False)  # the weights of the similarity function
        self.modelling = nn.ModuleList(BiLstm(size, hidden) for size in (4 * width, width, width))
        self.start = Linear(5 * width, 1)
        self.end = Linear(5 * width, 1)
        self.nothing = nn.Parameter(torch.zeros(1, 1, 2))  # the logits of no answer

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items = []
        word_spans: dict[str, np.ndarray] = {}
        for example, question, passage in self.tokenize_pairs(examples):
            if training and not _can_train_on(example):
                continue
            text = example["text"]
            if text not in word_spans:
                word_spans[text] = np.array(find_words(text) or [(0, 0)])
            span = example.get("span")
            target = _covering_range(word_spans[text], span) if span else NO_ANSWER
            inputs = _BidafInputs(question, passage, text, word_spans[text])
            items.append(Item(len(passage.words), inputs, target))
        return items

    def logits(self, inputs: Sequence[_BidafInputs]) -> tuple[Tensor, np.ndarray]:
        q, question_mask = self._contextual_states([row.question for row in inputs])
        c, passage_mask = self._contextual_states([row.passage for row in inputs])

        # S_tj = w . [c_t; q_j; c_t * q_j], as [row, passage word, question word]
        w_c, w_q, w_cq = self.likeness.weight
        similarity = (c @ w_c)[:, :, None] + (q @ w_q)[:, None] + (c * w_cq) @ q.transpose(1, 2)
        similarity = similarity.masked_fill(~question_mask[:, None], MASKED_LOGIT)
        attended_question = similarity.softmax(dim=2) @ q
        best_similarity = similarity.amax(dim=2).masked_fill(~passage_mask, MASKED_LOGIT)
        attended_passage = best_similarity.softmax(dim=1)[:, None] @ c
        g = torch.cat([c, attended_question, c * attended_question, c * attended_passage], dim=2)
        g = self.dropout(g)

        lengths = [len(row.passage.words) for row in inputs]
        first_lstm, second_lstm, end_lstm = self.modelling
        m = self.dropout(first_lstm(g, lengths))
        m = self.dropout(second_lstm(m, lengths))
        m_end = self.dropout(end_lstm(m, lengths))
        start_logits = self.start(torch.cat([g, m], dim=2))
        end_logits = self.end(torch.cat([g, m_end], dim=2))
        logits = torch.cat([start_logits, end_logits], dim=2)
        logits = logits.masked_fill(~passage_mask[..., None], MASKED_LOGIT)
        no_answer = self.nothing.expand(len(inputs), -1, -1)
        return torch.cat([no_answer, logits], dim=1), np.ones(len(inputs), int)

    def answer(self, items: Sequence[Item]) -> list[Example]:
        inputs: list[_BidafInputs] = [item.inputs for item in items]
        logits, _ = self.logits(inputs)
        predictions = []
        for row, (_, _, text, spans) in zip(logits.float().cpu().numpy(), inputs, strict=True):
            score, first, last = best_span(row[1 : 1 + len(spans)], self.settings.longest)
            if self.abstains(row[0].sum(), score):
                predictions.append(_prediction(text))
            else:
                predictions.append(_prediction(text, int(spans[first, 0]), int(spans[last, 1])))
        return predictions

    def _contextual_states(self, texts: Sequence[BackboneInput]) -> tuple[Tensor, Tensor]:
        """Returns [row, word, width], and the mask that is false on padding."""
        x = self.highway(self.dropout(self.base(texts)))
        states = self.context(x, [len(text.words) for text in texts])
        return states, length_mask([text.words for text in texts], self.device)
