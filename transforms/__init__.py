"""Text to Arrow. Each stage is a PTransform from parts to parts, which writes to a `Store`."""

from typing import TYPE_CHECKING

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .anchors import CollectAnchors
    from .chunks import CutChunks
    from .cooccurrence import CountCooccurrences
    from .documents import ReadDocuments
    from .entities import ReadEntities
    from .histories import CountHistories
    from .lexicon import MineLexicon
    from .lines import EncodeLines
    from .linking import LinkMentions
    from .masks import MaskSpans
    from .mentions import ResolveMentions
    from .ngrams import CountNgrams
    from .phrases import JoinPhrases
    from .pretrained import ImportTokenizer
    from .shards import EncodeShards
    from .store import Store
    from .tokenizer import TrainTokenizer
    from .word_tokenizer import ListWords
    from .words import CountWords

__all__ = [
    "CollectAnchors",
    "CountCooccurrences",
    "CountHistories",
    "CountNgrams",
    "CountWords",
    "CutChunks",
    "EncodeLines",
    "EncodeShards",
    "ImportTokenizer",
    "JoinPhrases",
    "LinkMentions",
    "ListWords",
    "MaskSpans",
    "MineLexicon",
    "ReadDocuments",
    "ReadEntities",
    "ResolveMentions",
    "Store",
    "TrainTokenizer",
]

__getattr__ = exports(
    __name__,
    {
        "CollectAnchors": ".anchors",
        "CountCooccurrences": ".cooccurrence",
        "CountHistories": ".histories",
        "CountNgrams": ".ngrams",
        "CountWords": ".words",
        "CutChunks": ".chunks",
        "EncodeLines": ".lines",
        "EncodeShards": ".shards",
        "ImportTokenizer": ".pretrained",
        "JoinPhrases": ".phrases",
        "LinkMentions": ".linking",
        "ListWords": ".word_tokenizer",
        "MaskSpans": ".masks",
        "MineLexicon": ".lexicon",
        "ReadDocuments": ".documents",
        "ReadEntities": ".entities",
        "ResolveMentions": ".mentions",
        "Store": ".store",
        "TrainTokenizer": ".tokenizer",
    },
)
