"""The `masks` stage's examples as a person reads them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from ...schemas.arrow.tables import Edit
from ...schemas.config.tokens import Masks
from ...schemas.workspace.artifacts import Manifest
from ...trainers.encoders.decoder_targets import decoder_targets
from ...trainers.encoders.queries import with_queries
from ...trainers.neural.batches import Batch
from ...trainers.neural.examples import Examples
from ...transforms.text.masking.sentence_pairs import NEXT
from ...transforms.text.tokenizers.shards import shard_tokens
from ...transforms.text.tokenizers.tokenizer import TextTokenizer

Row = dict[str, Any]
Spell = Callable[[list[int]], str]
SLOTS_SHOWN = 6  # of the text, beside an attention mask's queries


def mask_rows(manifest: Manifest, inputs: Callable[[str], Manifest]) -> Iterator[Row]:
    how = Masks(**{k: v for k, v in manifest.settings.items() if k in Masks.model_fields})
    tokens, shards = (
        TextTokenizer.of(inputs("tokenizer").parts[0], how.suiting),
        inputs("shards").parts,
    )
    shard = cache(lambda number: shard_tokens(shards[number].table("shard")))
    examples = Examples(manifest.parts, shards, "train", tokens.frame)
    for part in manifest.having("train"):
        stored = (row for some in part.table("train").to_batches(64) for row in some.to_pylist())
        for number, row in enumerate(stored, part.index):
            texts = [shard(s["shard"])[s["token_start"] : s["token_end"]] for s in row["segments"]]
            row["tokens"] = np.concatenate(texts).tolist()
            edits = row["edits"] if how.hide in ("ngrams", "swaps") else _joined(row["edits"])
            breaks = np.cumsum([len(text) for text in texts])[:-1].tolist()
            row["pieces"] = masked_pieces(row["tokens"], edits, tokens.spell, breaks)
            if row["labels"]:
                row["answer"] = "B follows A" if row["labels"] == [NEXT] else "B is random"
            if how.decodes:
                batch = examples.batch(range(number, number + 1))
                [written] = decoder_targets(batch, tokens.sentinels, tokens.frame.sep)
                row["answer"] = tokens.spell(written).strip()
            if how.hide == "ngrams" and how.merge:
                row |= _attention(examples.batch(range(number, number + 1)), tokens.spell)
            yield {"row": number, **row}


def masked_pieces(
    tokens: list[int], edits: list[Row], spell: Spell, breaks: list[int] | None = None
) -> list[Row]:
    """The text in order. An edited piece has a `kind`, and the `input` that is put there.

    At each of the `breaks` between segments stands a piece of the kind `break`.
    """
    marks = [Row(token_start=at, token_end=at) for at in breaks or []]
    pieces, at = [], 0
    for edit in sorted(marks + edits, key=lambda edit: edit["token_start"]):
        pieces.append({"text": spell(tokens[at : edit["token_start"]])})
        at = max(at, edit["token_end"])
        if "kind" not in edit:
            pieces.append({"text": "", "kind": "break", "input": ""})
            continue
        piece = {
            "text": spell(tokens[edit["token_start"] : at]),
            "input": spell(edit["replacement"]),
        }
        is_ngram = (
            {"ngram": True} if edit["target"] is not None and edit["kind"] != Edit.MENTION else {}
        )
        pieces.append(piece | {"kind": Edit(edit["kind"]).name.lower()} | is_ngram)
    pieces.append({"text": spell(tokens[at:])})
    return [piece for piece in pieces if any(piece.values())]


def _joined(edits: list[Row]) -> list[Row]:
    """Tokens that touch and share a fate read better as one piece."""
    joined: list[Row] = []
    for edit in edits:
        if joined and (joined[-1]["token_end"], joined[-1]["kind"]) == (
            edit["token_start"],
            edit["kind"],
        ):
            put = joined[-1]["replacement"] + edit["replacement"]
            joined[-1] = joined[-1] | {"token_end": edit["token_end"], "replacement": put}
        else:
            joined.append(edit)
    return joined


def _attention(batch: Batch, spell: Spell) -> Row:
    """A corner of the comprehensive objective's mask, around the example's first masked n-gram."""
    hidden = batch.targets
    if not len(ngrams := hidden.slot[hidden.target >= 0]):
        return {}
    layout, asked = with_queries(batch)
    assert layout.positions is not None and layout.visible is not None
    first = max(0, ngrams[0] - 2)
    text = range(first, min(first + SLOTS_SHOWN, batch.layout.lengths[0]))
    lines = [(slot, spell([layout.ids[0, slot]]), hidden.slot == slot) for slot in text]
    for number in np.flatnonzero(np.isin(hidden.slot, text)):
        lines.append((asked[number], f"[M{hidden.offset[number] + 1}]", asked == asked[number]))
    slots = [slot for slot, *_ in lines]
    return {
        "attention": [
            {
                "input": shown.strip(),
                "position": int(layout.positions[0, slot]),
                "target": spell(hidden.token[own].tolist()).strip(),
                "sees": layout.visible[0, slot, slots].astype(int).tolist(),
            }
            for slot, shown, own in lines
        ]
    }
