"""The settings that may stand under `models` in a recipe."""

from typing import Annotated

from pydantic import Field

from . import encoders, vectors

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
    | encoders.T5,
    Field(discriminator="method"),
]
