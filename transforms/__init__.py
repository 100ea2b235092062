"""Text to Arrow. Each stage is a PTransform from parts to parts, which writes to a `Store`."""

from typing import TYPE_CHECKING

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .chunks import CutChunks
    from .cooccurrence import CountCooccurrences
    from .documents import ReadDocuments
    from .lexicon import MineLexicon
    from .lines import EncodeLines
    from .masks import MaskSpans
    from .mentions import ResolveMentions
    from .ngrams import CountNgrams
    from .phrases import JoinPhrases
    from .pretrained import ImportTokenizer
    from .shards import EncodeShards
    from .store import Store
    from .tokenizer import TrainTokenizer
    from .words import CountWords

__all__ = [
    "CountCooccurrences",
    "CountNgrams",
    "CountWords",
    "CutChunks",
    "EncodeLines",
    "EncodeShards",
    "ImportTokenizer",
    "JoinPhrases",
    "MaskSpans",
    "MineLexicon",
    "ReadDocuments",
    "ResolveMentions",
    "Store",
    "TrainTokenizer",
]

__getattr__ = exports(
    __name__,
    {
        "CountCooccurrences": ".cooccurrence",
        "CountNgrams": ".ngrams",
        "CountWords": ".words",
        "CutChunks": ".chunks",
        "EncodeLines": ".lines",
        "EncodeShards": ".shards",
        "ImportTokenizer": ".pretrained",
        "JoinPhrases": ".phrases",
        "MaskSpans": ".masks",
        "MineLexicon": ".lexicon",
        "ReadDocuments": ".documents",
        "ResolveMentions": ".mentions",
        "Store": ".store",
        "TrainTokenizer": ".tokenizer",
    },
)
