"""The settings that may stand under `models` in a recipe."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from ..errors import suggest
from . import encoders, language, vectors
from . import knowledge as knowledge_models

Model = Annotated[
    vectors.SkipGram
    | vectors.Cbow
    | vectors.FastText
    | vectors.Glove
    | vectors.Ppmi
    | vectors.Lsa
    | vectors.Hal
    | vectors.Coals
    | vectors.Hellinger
    | vectors.SenseClusters
    | vectors.SenseAtoms
    | encoders.Bert
    | encoders.Roberta
    | encoders.SpanBert
    | encoders.ErnieGram
    | encoders.T5
    | knowledge_models.TransE
    | knowledge_models.Wikipedia2Vec
    | knowledge_models.Blink
    | knowledge_models.ErnieBaidu
    | knowledge_models.SalientSpans
    | knowledge_models.ErnieThu
    | knowledge_models.KnowBert
    | knowledge_models.Wklm
    | language.Ngram
    | language.WindowModel
    | language.Rnn
    | language.Lstm
    | language.BiLm
    | language.Gpt
    | language.KnnLm
    | language.Kglm,
    Field(discriminator="method"),
]


def unknown_method(name: str, known: Iterable[str]) -> str:
    if name.lower() == "ernie":
        return (
            "three methods are called ERNIE. Which is meant? ernie-baidu masks phrases and "
            "entities, ernie-thu reads entity vectors, and ernie-gram predicts whole n-grams."
        )
    return f"unknown method {name!r}. {suggest(name, known)}"
