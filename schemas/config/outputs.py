"""The settings of an output: a file with a model's results for every document."""

from typing import Literal

from pydantic import Field, field_validator

from .settings import Settings

ResultKind = Literal["embeddings", "mentions", "predictions", "perplexities"]
TABLE_SUFFIXES = (".parquet", ".jsonl")


class Results(Settings):
    """The settings of the `outputs` stage."""

    results: ResultKind | None = Field(
        default=None,
        description="What is written: `embeddings`, `mentions`, `predictions` or `perplexities`. "
        "If unset, it is what the model is for.",
    )


class Output(Results):
    """A model that is applied to the corpus."""

    model: str = Field(
        min_length=1,
        description="A model or a fine-tuned model of the recipe, the folder of one in another "
        "workspace, or an encoder's folder or hub name.",
    )
    path: str = Field(
        description="The file to write, on a disk or in a bucket. Its name ends in `.parquet` or "
        "`.jsonl`."
    )

    @field_validator("path")
    @classmethod
    def _check_suffix(cls, path: str) -> str:
        return require_table_name(path)


def require_table_name(path: str) -> str:
    if not path.lower().endswith(TABLE_SUFFIXES):
        raise ValueError(f"{path} must end in {' or '.join(TABLE_SUFFIXES)}")
    return path
