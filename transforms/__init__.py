"""Text to Arrow. Each stage is a PTransform from parts to parts, which writes to a `Store`."""

from typing import TYPE_CHECKING

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .chunks import CutChunks
    from .cooccurrence import CountCooccurrences
    from .documents import ReadDocuments
    from .masks import MaskSpans
    from .mentions import ResolveMentions
    from .shards import EncodeShards
    from .store import Store
    from .tokenizer import TrainTokenizer
    from .words import CountWords

__all__ = [
    "CountCooccurrences",
    "CountWords",
    "CutChunks",
    "EncodeShards",
    "MaskSpans",
    "ReadDocuments",
    "ResolveMentions",
    "Store",
    "TrainTokenizer",
]

__getattr__ = exports(
    __name__,
    {
        "CountCooccurrences": ".cooccurrence",
        "CountWords": ".words",
        "CutChunks": ".chunks",
        "EncodeShards": ".shards",
        "MaskSpans": ".masks",
        "ReadDocuments": ".documents",
        "ResolveMentions": ".mentions",
        "Store": ".store",
        "TrainTokenizer": ".tokenizer",
    },
)
