"""The table of methods. A new method is its settings, a module that trains it, and a line here."""

from typing import Any, NamedTuple

from ..schemas.config import tasks
from ..schemas.config.settings import ModelSettings
from ..schemas.errors import TextmillError
from ..schemas.lazy import resolve
from ..schemas.methods import encoders, knowledge, language, vectors
from ..schemas.storage.atomic import read_json
from ..schemas.storage.paths import Place, locate, on_disk
from ..schemas.workspace.artifacts import check_format
from ..schemas.workspace.versions import find_model
from .hub.embedder import MODULES
from .integrity import require_intact
from .job import Job


class Method(NamedTuple):
    settings: type[ModelSettings]
    needs: tuple[str, ...]  # the stages that it reads
    trainer: str  # a function of a Job
    kind: str  # a key of KINDS
    takes_a_gpu: bool
    spreads: bool = True  # over several workers
    version: int = 1  # raise it when the same job would give another model
    opens: str = ""  # the class of its published models, if not that of its kind


def _vectors(settings: Any, module: str, counts: bool = False, gpu: bool = False) -> Method:
    needs = ("lines", "cooccurrence") if counts else ("lines",)
    spreads = not issubclass(settings, vectors.Factored)
    return Method(settings, needs, f".vectors.{module}:train", "vectors", gpu, spreads)


def _encoder(settings: Any, module: str, *more: str) -> Method:
    needs = ("tokenizer", "shards", *more, "masks")
    return Method(settings, needs, f".encoders.{module}:train", "encoder", True, version=2)


def _linked(settings: Any, module: str, *more: str, kind: str = "encoder") -> Method:
    needs = ("mentions", "tokenizer", "shards", *more, "masks")
    opens = ".knowledge.model:LinkedEncoder" * issubclass(settings, knowledge.EntityReader)
    return Method(settings, needs, f".knowledge.{module}:train", kind, True, opens=opens)


def _language(settings: Any, module: str, opens: str, *needs: str) -> Method:
    is_network, place = issubclass(settings, language.Neural), f".language.{module}"
    needs = ("tokenizer", "shards", *needs, *["masks"] * is_network)
    own = f"{place}:train", "language", settings is not language.Ngram, is_network
    return Method(settings, needs, *own, opens=f"{place}:{opens}")


METHODS = {
    "skipgram": _vectors(vectors.SkipGram, "word2vec.train", gpu=True),
    "cbow": _vectors(vectors.Cbow, "word2vec.train", gpu=True),
    "fasttext": _vectors(vectors.FastText, "word2vec.fasttext"),
    "glove": _vectors(vectors.Glove, "glove.train", counts=True, gpu=True),
    "ppmi": _vectors(vectors.Ppmi, "counts", counts=True),
    "lsa": _vectors(vectors.Lsa, "counts"),
    "hal": _vectors(vectors.Hal, "counts", counts=True),
    "coals": _vectors(vectors.Coals, "counts", counts=True),
    "hellinger": _vectors(vectors.Hellinger, "counts", counts=True),
    "sense-clusters": _vectors(vectors.SenseClusters, "word2vec.sense_clusters", gpu=True),
    "sense-atoms": _vectors(vectors.SenseAtoms, "word2vec.sense_atoms", gpu=True),
    "bert": _encoder(encoders.Bert, "bert"),
    "roberta": _encoder(encoders.Roberta, "bert"),
    "spanbert": _encoder(encoders.SpanBert, "spanbert"),
    "ernie-gram": _encoder(encoders.ErnieGram, "ernie_gram", "lexicon"),
    "t5": _encoder(encoders.T5, "t5"),
    "transe": Method(
        knowledge.TransE, ("entities",), ".knowledge.vectors.transe:train", "entities", True, False
    ),
    "wikipedia2vec": Method(
        knowledge.Wikipedia2Vec,
        ("entities", "mentions", "lines", "anchors"),
        ".knowledge.vectors.wikipedia2vec:train",
        "entities",
        False,
    ),
    "blink": _linked(knowledge.Blink, "vectors.blink", kind="entities"),
    "ernie-baidu": _linked(knowledge.ErnieBaidu, "entity_masking", "lexicon"),
    "salient-spans": _linked(knowledge.SalientSpans, "entity_masking"),
    "ernie-thu": _linked(knowledge.ErnieThu, "ernie_thu"),
    "knowbert": _linked(knowledge.KnowBert, "knowbert"),
    "wklm": _linked(knowledge.Wklm, "wklm"),
    "ngram": _language(language.Ngram, "ngram.model", "NgramModel", "ngrams"),
    "window": _language(language.WindowModel, "neural", "NeuralModel"),
    "rnn": _language(language.Rnn, "neural", "NeuralModel"),
    "lstm": _language(language.Lstm, "neural", "NeuralModel"),
    "bilm": _language(language.BiLm, "networks.bilm", "BiModel"),
    "gpt": _language(language.Gpt, "neural", "NeuralModel"),
    "knn-lm": _language(language.KnnLm, "knn", "KnnModel"),
    "kglm": _language(language.Kglm, "kglm.model", "GraphModel", "entities", "mentions"),
}


def _task(settings: Any) -> Method:
    return Method(settings, ("labels",), ".tasks.finetune:train", TASK, True, False)


TASK = "task"
TASKS = {
    "classify": _task(tasks.Classify),
    "tag": _task(tasks.Tag),
    "qa": _task(tasks.Qa),
    "coref": _task(tasks.Coref),
    "relation": _task(tasks.Relation),
    "typing": _task(tasks.Typing),
    "parse": _task(tasks.Parse),
    "seq2seq": _task(tasks.Seq2Seq),
}
TRAINERS = METHODS | TASKS

# The class that opens each kind of published model.
KINDS = {
    "vectors": ".vectors.model:WordVectors",
    "encoder": ".encoders.model:Encoder",
    "entities": ".knowledge.vectors.model:EntityVectors",
    TASK: ".tasks.model:Tuned",
}
_LINKER = ".knowledge.bundling:carried_linker"


def train(job: Job) -> None:
    resolve(TRAINERS[job.method].trainer, __package__)(job)


def load(path: str | Place) -> Any:
    """Opens `WORKSPACE/models/NAME`, or `NAME@N` for an earlier version, or a file of vectors.

    Word vectors offer `[word]`, `neighbors`, `analogy` and `senses`. An encoder offers `fill`
    and `embed`. Entity vectors are used as word vectors are. A language model offers `generate`,
    `stream`, `score` and `perplexity`. A model that was trained on mentions has a `linker`, which
    offers `link`. A fine-tuned model offers `predict` and `evaluate`. A folder of
    sentence-transformers offers `embed`.
    """
    if locate(path).is_file():
        return resolve(".vectors.formats.import_export:open_file", __package__)(locate(path))
    if (locate(path) / MODULES).is_file():
        with on_disk(locate(path)) as files:
            return resolve(".encoders.sentences:SentenceEmbedder", __package__).open(files)
    folder, about = _find(path)
    with on_disk(folder) as files:
        require_intact(files, path)
        method = TRAINERS[about["method"]]
        model = resolve(method.opens or KINDS[about["kind"]], __package__).open(files, about)
        if "mentions" in method.needs:
            model.linker = resolve(_LINKER, __package__)(files, about)
        return model


def load_kind(path: str | Place, kind: str) -> Any:
    if kind == "vectors" and locate(path).is_file():
        return load(path)
    found = _find(path)[1]
    kinds = (kind, "entities") if kind == "vectors" else (kind,)
    _require(path, found, [name for name, method in TRAINERS.items() if method.kind in kinds])
    return load(path)


def load_writer(path: str | Place) -> Any:
    """A language model, or an encoder with a decoder."""
    about = _find(path)[1]
    if about["kind"] in ("language", "encoder") and hasattr(model := load(path), "stream"):
        return model
    _require(
        path, about, [*(n for n, method in METHODS.items() if method.kind == "language"), "t5"]
    )


def load_linker(path: str | Place) -> Any:
    """The linker of a model, without its network."""
    folder, about = _find(path)
    _require(path, about, [name for name, method in METHODS.items() if "mentions" in method.needs])
    with on_disk(folder) as files:
        require_intact(files, path)
        return resolve(_LINKER, __package__)(files, about)


def _find(path: str | Place) -> tuple[Place, dict[str, Any]]:
    """The model's folder, and its `model.json`."""
    require_intact(folder := find_model(path), path, ["model.json"])
    check_format(about := read_json(folder / "model.json"), folder)
    return folder, about


def _require(path: str | Place, about: dict[str, Any], able: list[str]) -> None:
    if about["method"] not in able:
        raise TextmillError(
            f"{path} is a {about['method']} model. This command is for {', '.join(able)}."
        )
