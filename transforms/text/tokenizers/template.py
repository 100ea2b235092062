"""The special tokens around a network's input, and the post-processor that adds the same."""

from typing import NamedTuple

from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing


class Template(NamedTuple):
    """A row is `first A last`, or `first A middle B last`. Segment 1 starts at B."""

    first: list[int]
    middle: list[int]
    last: list[int]

    def is_applied_by(self, backend: Tokenizer, *, pairs: bool, segments: bool) -> bool:
        """Checks a single text and, if asked, a pair's ids and its segment ids."""
        text = backend.encode("a", add_special_tokens=False).ids
        first_segment = self.first + text + self.middle
        second_segment = text + self.last
        pair = backend.encode("a", "a")
        if pairs and pair.ids != first_segment + second_segment:
            return False
        if segments and pair.type_ids != [0] * len(first_segment) + [1] * len(second_segment):
            return False
        return backend.encode("a").ids == self.first + text + self.last

    def processor(self, backend: Tokenizer) -> TemplateProcessing:
        names = {id: str(backend.id_to_token(id)) for id in self.first + self.middle + self.last}
        first = [names[id] for id in self.first]
        middle = [names[id] for id in self.middle]
        last = [names[id] for id in self.last]
        return TemplateProcessing(
            single=[*first, "$A", *last],
            pair=[*first, "$A", *middle, "$B:1", *(f"{name}:1" for name in last)],
            special_tokens=[(name, id) for id, name in names.items()],
        )
