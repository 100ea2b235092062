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
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.masking.lexicon import LONGEST_NGRAM, t_scores
from ..text.tokenizers.tokenizer import TextTokenizer

SHARES = {2: 2 / 3, 3: 1 / 3}  # of the lexicon, by the number of words
WORDS_PER_NGRAM, FEWEST, MOST = 5_000, 300, 300_000
_WORD = regex.compile(r" ?\p{L}[\p{L}\p{M}\p{N} ]*")
_DIGITS = np.array([18, 12, 6, 0], np.uint32)


class MineLexicon(StageTransform):
    """`(shards, tokenizer)` in. Out, one part with the `lexicon`."""

    name = "lexicon"

    def __init__(self, settings: Lexicon, store: Store):
        super().__init__(store)
        self.settings = settings

    def expand(self, input_or_inputs: Any) -> Any:
        shards, tokenizer = input_or_inputs[0], AsSingleton(input_or_inputs[1])
        counted = shards | "Count words" >> self.each(count_words)
        totals = AsSingleton(counted | "Gather totals" >> Gather())
        words = AsSingleton(
            counted
            | "Sum words" >> SumCounts(self)
            | "Choose words" >> self.each(choose_words, totals, tokenizer, self.settings)
        )
        return (
            shards
            | "Count n-grams" >> self.each(count_ngrams, words)
            | "Sum n-grams" >> SumCounts(self)
            | "Spread" >> beam.FlatMap(lambda ranges: ranges)
            | "Score" >> self.each(score_ngrams, words, self.settings)
            | "Gather the best" >> Gather()
            | "Rank" >> self.each(rank_ngrams, words, tokenizer)
        )


def spell_ids(ids: Ragged) -> pa.Array:
    """Four letters for each id, so that runs of tokens can be counted as strings are."""
    letters = (ids.values[:, None] >> _DIGITS).astype(np.uint8) & 63 | 64
    return Ragged(4 * ids.offsets, letters.ravel()).as_strings()


def read_ids(keys: pa.Array) -> Ragged:
    offsets, letters = Ragged.of(pc.replace_substring(keys, " ", ""))
    return Ragged(offsets // 4, ((letters.reshape(-1, 4) & 63) << _DIGITS).sum(1, np.uint32))


def _words_of(shard: Part) -> tuple[pa.Array, np.ndarray]:
    """The training text's words in order, and how many words each is from its document's end."""
    table = shard.table("shard")
    table = table.filter(numbers(table, "split") == Split.TRAIN)
    tokens, starts = (Ragged.of(column(table, name)) for name in ("tokens", "word_starts"))
    edges = np.append(np.flatnonzero(starts.values), len(starts.values))
    firsts = np.searchsorted(edges, starts.offsets)
    left = firsts[1:].repeat(np.diff(firsts)) - np.arange(len(edges) - 1)
    return spell_ids(Ragged(edges, tokens.values)), left


def count_words(shard: Part, out: PartWriter) -> Iterator[Part]:
    words, left = _words_of(shard)
    totals = {f"{order}-grams": (left >= order).sum() for order in (1, *SHARES)}
    yield shard.holding(write_counts(words, np.ones(len(words), np.int64), out), **totals)


def choose_words(
    ranges: list[Part], shards: list[Part], tokenizer: Part, how: Lexicon, out: PartWriter
) -> Iterator[Part]:
    """Those that are common enough and start with a letter."""
    often = pc.field("count") >= how.lexicon_min_count
    table = pa.concat_tables(part.table("counts").filter(often) for part in ranges)
    table = table.sort_by([("count", "descending"), ("key", "ascending")])
    tokens, ids = TextTokenizer.of(tokenizer), read_ids(column(table, "key")).as_lists().to_pylist()
    table = table.filter(np.array([bool(_WORD.fullmatch(tokens.spell(i))) for i in ids], bool))
    stop = np.arange(len(table)) < min(how.lexicon_stop, len(table) // 20)
    columns = column(table, "key"), column(table, "count"), stop
    totals = {name: sum(shard.counters[name] for shard in shards) for name in shards[0].counters}
    usual = min(max(totals["1-grams"] // WORDS_PER_NGRAM, FEWEST), MOST)
    size = usual if how.lexicon is None else how.lexicon
    yield Part().holding(out.table("words", tables.LEXICON_WORDS, *columns), size=size, **totals)


def count_ngrams(shard: Part, chosen: Part, out: PartWriter) -> Iterator[Part]:
    (words, left), known = _words_of(shard), chosen.table("words")
    ids = np.asarray(pc.index_in(words, column(known, "key")).fill_null(len(known)))
    may_end = np.append(~np.asarray(known["stop"], bool), False)[ids]
    ngrams = []
    for order in SHARES:
        at = np.flatnonzero(may_end & (left >= order))
        at = at[may_end[at + order - 1] & (ids[at + 1] < len(known))]
        places = (words.take(at + place) for place in range(order))
        ngrams.append(pc.binary_join_element_wise(*places, pa.scalar(" ", words.type)))
    keys = pa.concat_arrays(ngrams)
    yield shard.holding(write_counts(keys, np.ones(len(keys), np.int64), out))


def score_ngrams(counts: Part, chosen: Part, how: Lexicon, out: PartWriter) -> Iterator[Part]:
    table = counts.table("counts").filter(pc.field("count") >= how.lexicon_min_count)
    keys, known = column(table, "key"), chosen.table("words")
    split = pc.split_pattern(keys, " ")
    orders = np.asarray(pc.list_value_length(split), np.uint8)
    ids = np.asarray(pc.index_in(split.flatten(), column(known, "key")))
    by_chance = np.ones(len(keys))
    chances = numbers(known, "count")[ids] / max(1, chosen.counters["1-grams"])
    np.multiply.at(by_chance, np.asarray(pc.list_parent_indices(split)), chances)
    totals: Any = np.array([chosen.counters.get(f"{order}-grams", 0) for order in range(4)])[orders]
    t, tokens = t_scores(numbers(table, "count"), totals, by_chance), read_ids(keys)
    found = pa.table([keys, orders, table["count"], t, tokens.as_lists()], schema=tables.LEXICON)
    best = _best(found.filter((t > 0) & (tokens.lengths <= LONGEST_NGRAM)), chosen)
    columns = (column(best, name) for name in best.column_names)
    yield counts.holding(out.table("lexicon", tables.LEXICON, *columns))


def rank_ngrams(
    ranges: list[Part], chosen: Part, tokenizer: Part, out: PartWriter
) -> Iterator[Part]:
    best = _best(pa.concat_tables(part.table("lexicon") for part in ranges), chosen)
    texts = [TextTokenizer.of(tokenizer).spell(ids) for ids in best["tokens"].to_pylist()]
    columns = (column(best, name) for name in best.column_names[1:])
    files, orders = out.table("lexicon", tables.LEXICON, texts, *columns), numbers(best, "words")
    part = Part().holding(files, bigrams=(orders == 2).sum(), trigrams=(orders == 3).sum())
    none = "No n-gram recurs, so only words will be masked (lexicon_min_count)."
    yield replace(part, notes=[none] * (not len(best) and chosen.counters["size"] > 0))


def _best(ngrams: pa.Table, chosen: Part) -> pa.Table:
    ranked = ngrams.sort_by([("t", "descending"), ("ngram", "ascending")])
    orders, kept = numbers(ranked, "words"), np.zeros(len(ranked), np.bool_)
    for order, share in SHARES.items():
        kept[np.flatnonzero(orders == order)[: round(share * chosen.counters["size"])]] = True
    return ranked.filter(kept)
