"""The data stages. Each stage is a PTransform from parts to parts, which writes to a `Store`."""

import threading
from typing import TYPE_CHECKING, Any

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .corpus.chunks import CutChunks
    from .corpus.documents import ReadDocuments
    from .corpus.outputs import Applier, ApplyModel
    from .corpus.search_pairs import MakeSearchPairs
    from .engine.store import Store
    from .knowledge.anchors import CollectAnchors
    from .knowledge.entities import ReadEntities
    from .knowledge.linking import LinkMentions
    from .knowledge.wiki_links import ResolveMentions
    from .tokens.lexicon import MineLexicon
    from .tokens.lm_ngrams import CountHistories
    from .tokens.masks import MaskSpans
    from .tokens.pretrained import ImportTokenizer
    from .tokens.shards import EncodeShards
    from .tokens.tokenizer import TrainTokenizer
    from .tokens.word_tokenizer import ListWords
    from .words.cooccurrence import CountCooccurrences
    from .words.lines import EncodeLines
    from .words.ngrams import CountNgrams
    from .words.phrases import JoinPhrases
    from .words.vocabulary import CountWords

__all__ = [
    "Applier",
    "ApplyModel",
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
    "MakeSearchPairs",
    "MaskSpans",
    "MineLexicon",
    "ReadDocuments",
    "ReadEntities",
    "ResolveMentions",
    "Store",
    "TrainTokenizer",
]

_import_by_name = exports(
    __name__,
    {
        "Applier": ".corpus.outputs",
        "ApplyModel": ".corpus.outputs",
        "CollectAnchors": ".knowledge.anchors",
        "CountCooccurrences": ".words.cooccurrence",
        "CountHistories": ".tokens.lm_ngrams",
        "CountNgrams": ".words.ngrams",
        "CountWords": ".words.vocabulary",
        "CutChunks": ".corpus.chunks",
        "EncodeLines": ".words.lines",
        "EncodeShards": ".tokens.shards",
        "ImportTokenizer": ".tokens.pretrained",
        "JoinPhrases": ".words.phrases",
        "LinkMentions": ".knowledge.linking",
        "ListWords": ".tokens.word_tokenizer",
        "MakeSearchPairs": ".corpus.search_pairs",
        "MaskSpans": ".tokens.masks",
        "MineLexicon": ".tokens.lexicon",
        "ReadDocuments": ".corpus.documents",
        "ReadEntities": ".knowledge.entities",
        "ResolveMentions": ".knowledge.wiki_links",
        "Store": ".engine.store",
        "TrainTokenizer": ".tokens.tokenizer",
    },
)
_import_lock = threading.RLock()


def __getattr__(name: str) -> Any:
    # Beam's modules import each other in cycles, which can fail if two threads begin at once.
    with _import_lock:
        return _import_by_name(name)
