"""The table of methods. A new method is its settings, a module that trains it, and a line here."""

from typing import Any, NamedTuple

from ..schemas.config import tasks
from ..schemas.config.settings import ModelSettings
from ..schemas.errors import TextmillError
from ..schemas.lazy import resolve
from ..schemas.methods import encoders, knowledge, language, vectors
from ..schemas.storage.atomic import read_json
from ..schemas.storage.paths import Location, locate, on_disk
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
    spreads = not issubclass(settings, vectors.FactorisedVectorSettings)
    return Method(settings, needs, f".vectors.{module}:train", "vectors", gpu, spreads)


def _encoder(settings: Any, module: str, *more: str) -> Method:
    needs = ("tokenizer", "shards", *more, "masks")
    return Method(settings, needs, f".encoders.{module}:train", "encoder", True, version=2)


def _linked(settings: Any, module: str, *more: str, kind: str = "encoder") -> Method:
    needs = ("mentions", "tokenizer", "shards", *more, "masks")
    opens = ".knowledge.model:LinkedEncoder" * issubclass(settings, knowledge.EntityEncoderSettings)
    return Method(settings, needs, f".knowledge.{module}:train", kind, True, opens=opens)


def _language(settings: Any, module: str, opens: str, *needs: str) -> Method:
    is_network, place = issubclass(settings, language.NeuralSettings), f".language.{module}"
    needs = ("tokenizer", "shards", *needs, *["masks"] * is_network)
    own = f"{place}:train", "language", settings is not language.NgramSettings, is_network
    return Method(settings, needs, *own, opens=f"{place}:{opens}")


METHODS = {
    "skipgram": _vectors(vectors.SkipGramSettings, "word2vec.train", gpu=True),
    "cbow": _vectors(vectors.CbowSettings, "word2vec.train", gpu=True),
    "fasttext": _vectors(vectors.FastTextSettings, "word2vec.fasttext"),
    "glove": _vectors(vectors.GloveSettings, "glove.train", counts=True, gpu=True),
    "ppmi": _vectors(vectors.PpmiSettings, "counts", counts=True),
    "lsa": _vectors(vectors.LsaSettings, "counts"),
    "hal": _vectors(vectors.HalSettings, "counts", counts=True),
    "coals": _vectors(vectors.CoalsSettings, "counts", counts=True),
    "hellinger": _vectors(vectors.HellingerSettings, "counts", counts=True),
    "sense-clusters": _vectors(vectors.SenseClustersSettings, "word2vec.sense_clusters", gpu=True),
    "sense-atoms": _vectors(vectors.SenseAtomsSettings, "word2vec.sense_atoms", gpu=True),
    "bert": _encoder(encoders.BertSettings, "bert"),
    "roberta": _encoder(encoders.RobertaSettings, "bert"),
    "spanbert": _encoder(encoders.SpanBertSettings, "spanbert"),
    "ernie-gram": _encoder(encoders.ErnieGramSettings, "ernie_gram", "lexicon"),
    "t5": _encoder(encoders.T5Settings, "t5"),
    "transe": Method(
        knowledge.TransESettings,
        ("entities",),
        ".knowledge.vectors.transe:train",
        "entities",
        True,
        False,
    ),
    "wikipedia2vec": Method(
        knowledge.Wikipedia2VecSettings,
        ("entities", "mentions", "lines", "anchors"),
        ".knowledge.vectors.wikipedia2vec:train",
        "entities",
        False,
    ),
    "blink": _linked(knowledge.BlinkSettings, "vectors.blink", kind="entities"),
    "ernie-baidu": _linked(knowledge.ErnieBaiduSettings, "entity_masking", "lexicon"),
    "salient-spans": _linked(knowledge.SalientSpansSettings, "entity_masking"),
    "ernie-thu": _linked(knowledge.ErnieThuSettings, "ernie_thu"),
    "knowbert": _linked(knowledge.KnowBertSettings, "knowbert"),
    "wklm": _linked(knowledge.WklmSettings, "wklm"),
    "ngram": _language(language.NgramSettings, "ngram.model", "NgramModel", "ngrams"),
    "window": _language(language.WindowModelSettings, "neural", "NeuralModel"),
    "rnn": _language(language.RnnSettings, "neural", "NeuralModel"),
    "lstm": _language(language.LstmSettings, "neural", "NeuralModel"),
    "bilm": _language(language.BiLmSettings, "networks.bilm", "BiModel"),
    "gpt": _language(language.GptSettings, "neural", "NeuralModel"),
    "knn-lm": _language(language.KnnLmSettings, "knn", "KnnModel"),
    "kglm": _language(language.KglmSettings, "kglm.model", "GraphModel", "entities", "mentions"),
}


def _task(settings: Any) -> Method:
    return Method(settings, ("labels",), ".tasks.finetune:train", TASK, True, False)


TASK = "task"
TASKS = {
    "classify": _task(tasks.ClassifySettings),
    "tag": _task(tasks.TagSettings),
    "qa": _task(tasks.QaSettings),
    "coref": _task(tasks.CorefSettings),
    "relation": _task(tasks.RelationSettings),
    "typing": _task(tasks.TypingSettings),
    "parse": _task(tasks.ParseSettings),
    "seq2seq": _task(tasks.Seq2SeqSettings),
}
TRAINERS = METHODS | TASKS

# The class that opens each kind of published model.
KINDS = {
    "vectors": ".vectors.model:WordVectors",
    "encoder": ".encoders.model:Encoder",
    "entities": ".knowledge.vectors.model:EntityVectors",
    TASK: ".tasks.model:FineTunedModel",
}
_LINKER = ".knowledge.bundling:carried_linker"


def train(job: Job) -> None:
    resolve(TRAINERS[job.method].trainer, __package__)(job)


def load(path: str | Location) -> Any:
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


def load_kind(path: str | Location, kind: str) -> Any:
    if kind == "vectors" and locate(path).is_file():
        return load(path)
    found = _find(path)[1]
    kinds = (kind, "entities") if kind == "vectors" else (kind,)
    _require(path, found, [name for name, method in TRAINERS.items() if method.kind in kinds])
    return load(path)


def load_writer(path: str | Location) -> Any:
    """A language model, or an encoder with a decoder."""
    about = _find(path)[1]
    if about["kind"] in ("language", "encoder") and hasattr(model := load(path), "stream"):
        return model
    _require(
        path, about, [*(n for n, method in METHODS.items() if method.kind == "language"), "t5"]
    )


def load_linker(path: str | Location) -> Any:
    """The linker of a model, without its network."""
    folder, about = _find(path)
    _require(path, about, [name for name, method in METHODS.items() if "mentions" in method.needs])
    with on_disk(folder) as files:
        require_intact(files, path)
        return resolve(_LINKER, __package__)(files, about)


def _find(path: str | Location) -> tuple[Location, dict[str, Any]]:
    """The model's folder, and its `model.json`."""
    require_intact(folder := find_model(path), path, ["model.json"])
    check_format(about := read_json(folder / "model.json"), folder)
    return folder, about


def _require(path: str | Location, about: dict[str, Any], able: list[str]) -> None:
    if about["method"] not in able:
        raise TextmillError(
            f"{path} is a {about['method']} model. This command is for {', '.join(able)}."
        )
