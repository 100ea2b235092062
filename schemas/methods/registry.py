"""The settings that may stand under `models` in a recipe."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, SerializeAsAny

from ..errors import suggest
from ..plugins.settings import or_plugin
from . import encoders, language, vectors
from . import knowledge as knowledge_models

Model = Annotated[
    vectors.SkipGramSettings
    | vectors.CbowSettings
    | vectors.FastTextSettings
    | vectors.GloveSettings
    | vectors.PpmiSettings
    | vectors.LsaSettings
    | vectors.HalSettings
    | vectors.CoalsSettings
    | vectors.HellingerSettings
    | vectors.SenseClustersSettings
    | vectors.SenseAtomsSettings
    | encoders.BertSettings
    | encoders.RobertaSettings
    | encoders.SpanBertSettings
    | encoders.ErnieGramSettings
    | encoders.T5Settings
    | knowledge_models.TransESettings
    | knowledge_models.Wikipedia2VecSettings
    | knowledge_models.BlinkSettings
    | knowledge_models.ErnieBaiduSettings
    | knowledge_models.SalientSpansSettings
    | knowledge_models.ErnieThuSettings
    | knowledge_models.KnowBertSettings
    | knowledge_models.WklmSettings
    | language.NgramSettings
    | language.WindowModelSettings
    | language.RnnSettings
    | language.LstmSettings
    | language.BiLmSettings
    | language.GptSettings
    | language.KnnLmSettings
    | language.KglmSettings,
    Field(discriminator="method"),
    or_plugin("method"),
    SerializeAsAny(),  # pyright: ignore[reportCallIssue]
]


def unknown_method(name: str, known: Iterable[str]) -> str:
    if name.lower() == "ernie":
        return (
            "three methods are called ERNIE. Which is meant? ernie-baidu masks phrases and "
            "entities, ernie-thu reads entity vectors, and ernie-gram predicts whole n-grams."
        )
    return f"unknown method {name!r}. {suggest(name, known)}"
