"""The `masks` stage: the run's stream of examples, in blocks, as far as training will read."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from ...schemas.config.refresh import Replay
from ...schemas.config.settings import Mix
from ...schemas.config.tokens import Masks
from ...schemas.errors import TextmillError
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import Store
from .mask_blocks import (
    STREAMS,
    cut_shard,
    held_out_row_count,
    mask_block,
    passage_rule,
    pin_held_out_text,
    plan_blocks,
    sum_frequencies,
)


class MaskSpans(StageTransform):
    """Takes `(shards, tokenizer)`, and a lexicon after them if n-grams are to be masked.

    Gives blocks of `train` rows, then `validation` and `probe`.
    """

    name = "masks"

    def __init__(
        self, settings: Masks, store: Store, mix: Mix | None = None, replay: Replay | None = None
    ):
        super().__init__(store)
        self.settings = settings
        self.mix = mix or Mix()
        self.replay = replay

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        shards, tokenizer, *lexicons = input_or_inputs
        if self.settings.hide == "ngrams" and not lexicons:
            raise TextmillError("To mask n-grams, give MaskSpans (shards, tokenizer, lexicon).")
        # The steps are not told the number of rows, so a longer stream reuses the earlier blocks.
        settings = self.settings.model_copy(update={"rows": 0, "epochs": None})
        rules = {stream: passage_rule(stream, settings) for stream in STREAMS}
        passages = shards | "Cut passages" >> self.each(cut_shard, rules) | "Gather" >> Gather()
        if self.replay:
            passages |= "Pin held-out text" >> beam.Map(
                pin_held_out_text, self.replay, held_out_row_count(settings)
            )
        frequencies = passages | "Sum frequencies" >> self.each(sum_frequencies)
        mask = self.each(
            mask_block,
            AsSingleton(passages),
            AsSingleton(frequencies),
            AsSingleton(tokenizer),
            AsSingleton(lexicons[0]) if lexicons else None,
            settings,
            self.mix,
        )
        return (
            passages
            | "Plan blocks" >> beam.FlatMap(plan_blocks, self.settings, self.replay)
            | "Mask" >> mask
        )
