"""The table of the tasks' networks. A new one is a `TaskHead` and a line here."""

from typing import TYPE_CHECKING, Any

from ...schemas.errors import TextmillError
from ...schemas.lazy import resolve

if TYPE_CHECKING:  # a recipe is checked without torch
    from .backbones import BackboneSource
    from .head import TaskHead

WORDS = ("vectors", "nothing", "recurrent")
TRANSFORMERS = ("encoder", "t5", "gpt")
_ALL = (*WORDS, *TRANSFORMERS)
_CALLED = {
    "nothing": "random weights",
    "vectors": "word vectors",
    "recurrent": "a recurrent language model",
    "encoder": "an encoder",
    "t5": "T5",
    "gpt": "GPT",
}
# By kind and name: the class, and what it can start from. `auto` is the first that can.
NETWORKS = {
    "classify": {
        "pooler": ("classify:Pooler", TRANSFORMERS),
        "ulmfit": ("ulmfit:Ulmfit", ("recurrent",)),
        "bag": ("classify:Bag", WORDS),
        "lstm": ("classify:Lstm", WORDS),
        "few-shot": ("few_shot:FewShot", ("gpt", "recurrent")),
    },
    "tag": {
        "linear": ("tag:Linear", TRANSFORMERS),
        "window": ("tag:Window", ("vectors", "nothing")),
        "taglm": ("tag:TagLm", WORDS),
    },
    "qa": {"span": ("qa:SpanHead", TRANSFORMERS), "bidaf": ("qa:Bidaf", WORDS)},
    "coref": {name: (f"coref:{name.title()}", _ALL) for name in ("spans", "ranking", "pairs")},
    "relation": {"mentions": ("mentions:Relation", _ALL)},
    "typing": {"mentions": ("mentions:Typing", _ALL)},
    "parse": {"graph": ("parse:Graph", _ALL), "transition": ("transitions:Transitions", _ALL)},
    "seq2seq": {
        "recurrent": ("seq2seq:Recurrent", ("nothing",)),
        "transformer": ("seq2seq:EncoderDecoder", ("nothing", "t5")),
        "gpt": ("seq2seq:Continuer", ("gpt",)),
    },
}


def fitting(how: Any, start: str) -> list[str]:
    """The networks that the settings allow, and that can start so."""
    wanted = getattr(how, "network", "auto")
    own = NETWORKS[how.kind].items()
    return [name for name, (_, starts) in own if start in starts and wanted in (name, "auto")]


def network_for(how: Any, source: "BackboneSource") -> "tuple[str, type[TaskHead]]":
    own, start = NETWORKS[how.kind], source.kind
    if start == "transformer" and source.checkpoint:
        shape = source.checkpoint.model_config
        start = "gpt" if shape.causal else "t5" if shape.decoder_layers else "encoder"
    if fit := fitting(how, start):
        return fit[0], resolve(f".heads.{own[fit[0]][0]}", __package__)
    others = [name for name, (_, starts) in own.items() if start in starts]
    able = " or ".join(called for kind, called in _CALLED.items() if fitting(how, kind))
    raise TextmillError(
        f"{source.name} is {_CALLED[start]}, and {how.network if others else how.kind} starts "
        f"from {able}." + f" Set network to {' or '.join(others)}." * bool(others)
    )
