"""The `lexicon` stage: ERNIE-Gram's bigrams and trigrams of words, ranked by the t-test."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import regex
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.tokens import Lexicon
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.masking.lexicon import MAX_NGRAM_TOKENS, t_scores
from ..text.tokenizers.tokenizer import TextTokenizer

SHARE_BY_ORDER = {2: 2 / 3, 3: 1 / 3}  # how much of the lexicon is bigrams, and how much trigrams
# By default the lexicon has one n-gram for so many words of text, within these limits.
WORDS_PER_NGRAM = 5_000
MIN_DEFAULT_SIZE = 300
MAX_DEFAULT_SIZE = 300_000

_WORD = regex.compile(r" ?\p{L}[\p{L}\p{M}\p{N} ]*")
_DIGIT_SHIFTS = np.array([18, 12, 6, 0], np.uint32)  # a token id as four digits of 6 bits


class MineLexicon(StageTransform):
    """Takes `(shards, tokenizer)`, and gives one part with the `lexicon`."""

    name = "lexicon"

    def __init__(self, settings: Lexicon, store: Store):
        super().__init__(store)
        self.settings = settings

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        shards = input_or_inputs[0]
        tokenizer = AsSingleton(input_or_inputs[1])
        word_counts = shards | "Count words" >> self.each(count_words)
        totals = AsSingleton(word_counts | "Gather totals" >> Gather())
        vocabulary = AsSingleton(
            word_counts
            | "Sum words" >> SumCounts(self)
            | "Choose words" >> self.each(choose_words, totals, tokenizer, self.settings)
        )
        return (
            shards
            | "Count n-grams" >> self.each(count_ngrams, vocabulary)
            | "Sum n-grams" >> SumCounts(self)
            | "Spread" >> beam.FlatMap(lambda ranges: ranges)
            | "Score" >> self.each(score_ngrams, vocabulary, self.settings)
            | "Gather the best" >> Gather()
            | "Rank" >> self.each(rank_ngrams, vocabulary, tokenizer)
        )


def ids_to_keys(ids: Ragged) -> pa.Array:
    """Spells each id as four ASCII characters, so that runs of tokens can be counted as strings."""
    characters = ((ids.values[:, None] >> _DIGIT_SHIFTS).astype(np.uint8) & 63) | 64
    return Ragged(4 * ids.offsets, characters.ravel()).as_strings()


def keys_to_ids(keys: pa.Array) -> Ragged:
    """The inverse of `ids_to_keys`, which ignores the spaces between an n-gram's words."""
    offsets, characters = Ragged.of(pc.replace_substring(keys, " ", ""))
    digits = characters.reshape(-1, 4) & 63
    return Ragged(offsets // 4, (digits << _DIGIT_SHIFTS).sum(1, np.uint32))


def _words_of(shard: Part) -> tuple[pa.Array, np.ndarray]:
    """The training text's words in order, and how many words each is from its document's end."""
    table = shard.table("shard")
    table = table.filter(numbers(table, "split") == Split.TRAIN)
    tokens = Ragged.of(column(table, "tokens"))
    is_word_start = Ragged.of(column(table, "word_starts"))
    word_offsets = np.append(np.flatnonzero(is_word_start.values), len(is_word_start.values))
    document_offsets = np.searchsorted(word_offsets, is_word_start.offsets)
    document_ends = document_offsets[1:].repeat(np.diff(document_offsets))
    words_left = document_ends - np.arange(len(word_offsets) - 1)
    return ids_to_keys(Ragged(word_offsets, tokens.values)), words_left


def count_words(shard: Part, out: PartWriter) -> Iterator[Part]:
    words, words_left = _words_of(shard)
    totals = {f"{order}-grams": (words_left >= order).sum() for order in (1, *SHARE_BY_ORDER)}
    yield shard.with_files(write_counts(words, np.ones(len(words), np.int64), out), **totals)


def choose_words(
    ranges: list[Part], shards: list[Part], tokenizer_part: Part, settings: Lexicon, out: PartWriter
) -> Iterator[Part]:
    """Keeps the words that are common enough and start with a letter.

    The most common are marked as stop words, which may only be in the middle of an n-gram.
    """
    is_common = pc.field("count") >= settings.lexicon_min_count
    table = pa.concat_tables(part.table("counts").filter(is_common) for part in ranges)
    table = table.sort_by([("count", "descending"), ("key", "ascending")])
    tokenizer = TextTokenizer.of(tokenizer_part)
    token_ids = keys_to_ids(column(table, "key")).as_lists().to_pylist()
    is_word = [bool(_WORD.fullmatch(tokenizer.spell(ids))) for ids in token_ids]
    table = table.filter(np.array(is_word, bool))
    is_stop_word = np.arange(len(table)) < min(settings.lexicon_stop, len(table) // 20)
    files = out.table(
        "words", tables.LEXICON_WORDS, column(table, "key"), column(table, "count"), is_stop_word
    )

    totals = {name: sum(shard.counters[name] for shard in shards) for name in shards[0].counters}
    size = settings.lexicon
    if size is None:
        size = min(max(totals["1-grams"] // WORDS_PER_NGRAM, MIN_DEFAULT_SIZE), MAX_DEFAULT_SIZE)
    yield Part().with_files(files, size=size, **totals)


def count_ngrams(shard: Part, vocabulary: Part, out: PartWriter) -> Iterator[Part]:
    words, words_left = _words_of(shard)
    known = vocabulary.table("words")
    unknown_id = len(known)
    ids = np.asarray(pc.index_in(words, column(known, "key")).fill_null(unknown_id))
    may_start_or_end = np.append(~np.asarray(known["stop"], bool), False)[ids]
    ngrams = []
    for order in SHARE_BY_ORDER:
        starts = np.flatnonzero(may_start_or_end & (words_left >= order))
        starts = starts[may_start_or_end[starts + order - 1] & (ids[starts + 1] < unknown_id)]
        columns = (words.take(starts + offset) for offset in range(order))
        ngrams.append(pc.binary_join_element_wise(*columns, pa.scalar(" ", words.type)))
    keys = pa.concat_arrays(ngrams)
    yield shard.with_files(write_counts(keys, np.ones(len(keys), np.int64), out))


def score_ngrams(
    counts: Part, vocabulary: Part, settings: Lexicon, out: PartWriter
) -> Iterator[Part]:
    """Keeps a range's best n-grams, by the t-test against words that occur independently."""
    table = counts.table("counts").filter(pc.field("count") >= settings.lexicon_min_count)
    keys = column(table, "key")
    words = pc.split_pattern(keys, " ")
    orders = np.asarray(pc.list_value_length(words), np.uint8)

    known = vocabulary.table("words")
    word_ids = np.asarray(pc.index_in(words.flatten(), column(known, "key")))
    word_probabilities = numbers(known, "count")[word_ids] / max(1, vocabulary.counters["1-grams"])
    null_probabilities = np.ones(len(keys))
    ngram_of_word = np.asarray(pc.list_parent_indices(words))
    np.multiply.at(null_probabilities, ngram_of_word, word_probabilities)
    total_by_order = np.array([vocabulary.counters.get(f"{order}-grams", 0) for order in range(4)])
    totals: Any = total_by_order[orders]
    scores = t_scores(numbers(table, "count"), totals, null_probabilities)

    tokens = keys_to_ids(keys)
    columns = [keys, orders, table["count"], scores, tokens.as_lists()]
    scored = pa.table(columns, schema=tables.LEXICON)
    eligible = scored.filter((scores > 0) & (tokens.lengths <= MAX_NGRAM_TOKENS))
    best = _keep_best(eligible, vocabulary.counters["size"])
    yield counts.with_files(out.whole("lexicon", best))


def rank_ngrams(
    ranges: list[Part], vocabulary: Part, tokenizer_part: Part, out: PartWriter
) -> Iterator[Part]:
    size = vocabulary.counters["size"]
    best = _keep_best(pa.concat_tables(part.table("lexicon") for part in ranges), size)
    tokenizer = TextTokenizer.of(tokenizer_part)
    texts = [tokenizer.spell(ids) for ids in best["tokens"].to_pylist()]
    other_columns = (column(best, name) for name in best.column_names[1:])
    files = out.table("lexicon", tables.LEXICON, texts, *other_columns)
    orders = numbers(best, "words")
    part = Part().with_files(files, bigrams=(orders == 2).sum(), trigrams=(orders == 3).sum())
    if size > 0 and not len(best):
        note = "No n-gram recurs, so only words will be masked (lexicon_min_count)."
        part = replace(part, notes=[note])
    yield part


def _keep_best(ngrams: pa.Table, size: int) -> pa.Table:
    ranked = ngrams.sort_by([("t", "descending"), ("ngram", "ascending")])
    orders = numbers(ranked, "words")
    is_kept = np.zeros(len(ranked), np.bool_)
    for order, share in SHARE_BY_ORDER.items():
        is_kept[np.flatnonzero(orders == order)[: round(share * size)]] = True
    return ranked.filter(is_kept)
