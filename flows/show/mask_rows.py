"""Turns the `masks` stage's examples into readable rows."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from ...schemas.arrow.tables import EditKind
from ...schemas.config.tokens import Masks
from ...schemas.workspace.artifacts import Manifest
from ...trainers.encoders.decoder_targets import decoder_targets
from ...trainers.encoders.queries import with_queries
from ...trainers.neural.batches import Batch
from ...trainers.neural.examples import Examples
from ...transforms.text.masking.sentence_pairs import NEXT
from ...transforms.text.tokenizers.shards import shard_tokens
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from .tables import OpenInput, Row, iter_rows

Decode = Callable[[list[int]], str]
TOKENS_SHOWN = 6  # of the text, in the excerpt of an attention mask


def mask_rows(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    stored = {key: value for key, value in manifest.settings.items() if key in Masks.model_fields}
    settings = Masks(**stored)
    tokenizer = TextTokenizer.of(open_input("tokenizer").parts[0], settings.needs_decoder_tokens)
    shards = open_input("shards").parts
    examples = Examples(manifest.parts, shards, "train", tokenizer.frame)
    tokens_of_shard = cache(lambda number: shard_tokens(shards[number].table("shard")))

    for part in manifest.parts_with("train"):
        for number, row in enumerate(iter_rows(part.table("train")), part.index):
            segments = [
                tokens_of_shard(segment["shard"])[segment["token_start"] : segment["token_end"]]
                for segment in row["segments"]
            ]
            row["tokens"] = np.concatenate(segments).tolist()
            edits = row["edits"]
            if settings.hide not in ("ngrams", "swaps"):
                edits = _merge_adjacent(edits)
            breaks = np.cumsum([len(segment) for segment in segments])[:-1].tolist()
            row["pieces"] = _pieces(row["tokens"], edits, breaks, tokenizer.spell)

            if row["labels"]:
                row["answer"] = "B follows A" if row["labels"] == [NEXT] else "B is random"
            if settings.decodes:
                batch = examples.batch(range(number, number + 1))
                [targets] = decoder_targets(batch, tokenizer.sentinels, tokenizer.frame.sep)
                row["answer"] = tokenizer.spell(targets).strip()
            if settings.hide == "ngrams" and settings.merge:
                batch = examples.batch(range(number, number + 1))
                if attention := _attention_excerpt(batch, tokenizer.spell):
                    row["attention"] = attention
            yield {"row": number, **row}


def _pieces(tokens: list[int], edits: list[Row], breaks: list[int], decode: Decode) -> list[Row]:
    """Cuts the text into pieces. An edited piece has a `kind`, and the `input` that replaces it.

    A piece of the kind `break` stands at each of the `breaks` between segments.
    """
    separators: list[Row] = [{"token_start": index, "token_end": index} for index in breaks]
    pieces: list[Row] = []
    position = 0
    for edit in sorted(separators + edits, key=lambda edit: edit["token_start"]):
        pieces.append({"text": decode(tokens[position : edit["token_start"]])})
        position = max(position, edit["token_end"])
        if "kind" not in edit:
            pieces.append({"text": "", "kind": "break", "input": ""})
            continue
        piece: Row = {
            "text": decode(tokens[edit["token_start"] : position]),
            "input": decode(edit["replacement"]),
            "kind": EditKind(edit["kind"]).name.lower(),
        }
        if edit["target"] is not None and edit["kind"] != EditKind.MENTION:
            piece["ngram"] = True
        pieces.append(piece)
    pieces.append({"text": decode(tokens[position:])})
    return [piece for piece in pieces if any(piece.values())]


def _merge_adjacent(edits: list[Row]) -> list[Row]:
    """Adjacent tokens with the same kind of edit read better as one piece."""
    merged: list[Row] = []
    for edit in edits:
        last = merged[-1] if merged else None
        if last and last["token_end"] == edit["token_start"] and last["kind"] == edit["kind"]:
            replacement = last["replacement"] + edit["replacement"]
            merged[-1] = last | {"token_end": edit["token_end"], "replacement": replacement}
        else:
            merged.append(edit)
    return merged


def _attention_excerpt(batch: Batch, decode: Decode) -> list[Row]:
    """Returns the comprehensive objective's attention mask around the first masked n-gram."""
    masked = batch.targets
    ngram_slots = masked.slot[masked.target >= 0]
    if not len(ngram_slots):
        return []
    layout, query_slots = with_queries(batch)
    assert layout.positions is not None and layout.is_private is not None
    start = max(0, ngram_slots[0] - 2)
    text_slots = range(start, min(start + TOKENS_SHOWN, batch.layout.lengths[0]))

    # Each line has a slot of the input, its label, and which masked tokens it has to predict.
    lines = [(slot, decode([layout.ids[0, slot]]), masked.slot == slot) for slot in text_slots]
    for index in np.flatnonzero(np.isin(masked.slot, text_slots)):
        slot = query_slots[index]
        lines.append((slot, f"[M{masked.offset[index] + 1}]", query_slots == slot))
    slots = [slot for slot, _, _ in lines]
    return [
        {
            "input": label.strip(),
            "position": int(layout.positions[0, slot]),
            "target": decode(masked.token[is_target].tolist()).strip(),
            "sees": [int(key == slot or not layout.is_private[0, key]) for key in slots],
        }
        for slot, label, is_target in lines
    ]
