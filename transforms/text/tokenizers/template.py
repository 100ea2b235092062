"""The special tokens around a network's input, and the post-processor that adds the same."""

from typing import NamedTuple

from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing


class Template(NamedTuple):
    """A row is `first A last`, or `first A middle B last`. Segment 1 starts at B."""

    first: list[int]
    middle: list[int]
    last: list[int]

    def is_followed_by(self, tokenizer: Tokenizer, pairs: bool, segments: bool) -> bool:
        """For one text, and if asked for a pair's ids, and for its segments."""
        text = tokenizer.encode("a", add_special_tokens=False).ids
        before, after = self.first + text + self.middle, text + self.last
        pair = tokenizer.encode("a", "a")
        if pairs and pair.ids != before + after:
            return False
        if segments and pair.type_ids != [0] * len(before) + [1] * len(after):
            return False
        return tokenizer.encode("a").ids == self.first + text + self.last

    def processor(self, tokenizer: Tokenizer) -> TemplateProcessing:
        names = {id: str(tokenizer.id_to_token(id)) for ids in self for id in ids}
        first, middle, last = ([names[id] for id in ids] for ids in self)
        pair = [*first, "$A", *middle, "$B:1", *(f"{name}:1" for name in last)]
        special = [(name, id) for id, name in names.items()]
        return TemplateProcessing([*first, "$A", *last], pair, special)
