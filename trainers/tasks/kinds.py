"""The table of task kinds and their networks. A new network is a `TaskHead` and a line here."""

from typing import TYPE_CHECKING

from ...schemas.config import tasks
from ...schemas.config.tasks import TaskSettings
from ...schemas.errors import TextmillError
from ...schemas.plugins.settings import load_declaration
from ..declarations import TRANSFORMERS, WORDS, TaskKind, TaskNetwork, resolved

if TYPE_CHECKING:  # a recipe is checked without torch
    from .backbones import BackboneSource
    from .head import TaskHead

_ANYTHING = (*WORDS, *TRANSFORMERS)
_START_NAMES = {
    "nothing": "random weights",
    "vectors": "word vectors",
    "recurrent": "a recurrent language model",
    "encoder": "an encoder",
    "t5": "T5",
    "gpt": "GPT",
}


def _network(head: str, starts: tuple[str, ...]) -> TaskNetwork:
    return TaskNetwork(f".tasks.heads.{head}", starts)


TASK_KINDS = {
    "classify": TaskKind(
        settings=tasks.ClassifySettings,
        label_format="classify",
        networks={
            "pooler": _network("classify:PooledClassifier", starts=TRANSFORMERS),
            "ulmfit": _network("ulmfit:Ulmfit", starts=("recurrent",)),
            "bag": _network("classify:Bag", starts=WORDS),
            "lstm": _network("classify:Lstm", starts=WORDS),
            "few-shot": _network("few_shot:FewShot", starts=("gpt", "recurrent")),
        },
    ),
    "tag": TaskKind(
        settings=tasks.TagSettings,
        label_format="tag",
        networks={
            "linear": _network("tag:Linear", starts=TRANSFORMERS),
            "window": _network("tag:Window", starts=("vectors", "nothing")),
            "taglm": _network("tag:TagLm", starts=WORDS),
        },
    ),
    "qa": TaskKind(
        settings=tasks.QaSettings,
        label_format="qa",
        networks={
            "span": _network("qa:SpanHead", starts=TRANSFORMERS),
            "bidaf": _network("qa:Bidaf", starts=WORDS),
        },
    ),
    "coref": TaskKind(
        settings=tasks.CorefSettings,
        label_format="coref",
        networks={
            "spans": _network("coref:Spans", starts=_ANYTHING),
            "ranking": _network("coref:Ranking", starts=_ANYTHING),
            "pairs": _network("coref:Pairs", starts=_ANYTHING),
        },
    ),
    "relation": TaskKind(
        settings=tasks.RelationSettings,
        label_format="relation",
        networks={"mentions": _network("mentions:Relation", starts=_ANYTHING)},
    ),
    "typing": TaskKind(
        settings=tasks.TypingSettings,
        label_format="typing",
        networks={"mentions": _network("mentions:Typing", starts=_ANYTHING)},
    ),
    "parse": TaskKind(
        settings=tasks.ParseSettings,
        label_format="parse",
        networks={
            "graph": _network("parse:Graph", starts=_ANYTHING),
            "transition": _network("transitions:Transitions", starts=_ANYTHING),
        },
    ),
    "seq2seq": TaskKind(
        settings=tasks.Seq2SeqSettings,
        label_format="seq2seq",
        networks={
            "recurrent": _network("seq2seq:Recurrent", starts=("nothing",)),
            "transformer": _network("seq2seq:EncoderDecoder", starts=("nothing", "t5")),
            "gpt": _network("seq2seq:Continuer", starts=("gpt",)),
        },
    ),
}


def task_kind(name: str) -> TaskKind:
    return TASK_KINDS.get(name) or load_declaration("kind", name)


def fitting(settings: TaskSettings, start: str) -> list[str]:
    """The networks that the settings allow, and that can start so."""
    wanted = getattr(settings, "network", "auto")
    return [
        name
        for name, network in task_kind(settings.kind).networks.items()
        if start in network.starts and wanted in (name, "auto")
    ]


def network_for(settings: TaskSettings, source: "BackboneSource") -> "tuple[str, type[TaskHead]]":
    networks = task_kind(settings.kind).networks
    start = _start_of(source)
    fit = fitting(settings, start)
    if fit:
        return fit[0], resolved(networks[fit[0]].head)
    others = [name for name, network in networks.items() if start in network.starts]
    able = " or ".join(name for kind, name in _START_NAMES.items() if fitting(settings, kind))
    subject = getattr(settings, "network", "") if others else settings.kind
    advice = f" Set network to {' or '.join(others)}." if others else ""
    raise TextmillError(
        f"{source.name} is {_START_NAMES[start]}, and {subject} starts from {able}.{advice}"
    )


def _start_of(source: "BackboneSource") -> str:
    if source.kind != "transformer" or not source.checkpoint:
        return source.kind
    config = source.checkpoint.model_config
    if config.causal:
        return "gpt"
    return "t5" if config.decoder_layers else "encoder"
