"""The settings of the word-vector methods."""

import math
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ..config.refresh import Refresh
from ..config.settings import ModelSettings, Window, method_named, with_default


class VectorSettings(ModelSettings):
    dim: int = Field(default=100, ge=1, description="Width of a vector.")


class IterativeVectorSettings(VectorSettings):
    """Vectors that are improved step by step."""

    init: str | None = Field(
        default=None,
        description="Vectors to start from: a model's folder, or a file of word2vec, GloVe or "
        "fastText. The words that it lacks start at random.",
    )


class GloveSettings(Window, IterativeVectorSettings):
    """Word vectors fitted to log co-occurrence counts (Pennington et al. 2014)."""

    duration = unit = "epochs"

    method: Literal["glove"] = method_named("glove")
    epochs: int = Field(default=15, ge=1, description="Passes over the counts.")
    x_max: float = Field(
        default=10,
        gt=0,
        description="The count at which a pair has full weight. The paper's 100 suits billions "
        "of words.",
    )
    alpha: float = Field(default=0.75, ge=0, description="Exponent of the weighting function.")
    rate: float = Field(default=0.05, gt=0, description="AdaGrad's learning rate.")

    def continued(self, refresh: Refresh) -> Self:
        epochs = refresh.epochs or math.ceil(self.epochs / 3)
        return self.model_copy(update={"epochs": epochs, "rate": self.rate * refresh.rate_scale})


class Word2VecSettings(IterativeVectorSettings):
    """Vectors that predict the words around them."""

    unit = "rounds"

    window: int = Field(default=5, ge=1, le=1000, description="Most words on each side.")
    epochs: int | None = Field(
        default=None,
        ge=1,
        description="Passes over the text. Unset: 5, or up to 20 if it takes that to read 30 "
        "million words.",
    )
    rate: float = Field(
        default=0.05, gt=0, description="The first learning rate. It falls linearly."
    )
    loss: Literal["negative", "softmax"] = Field(
        default="negative",
        description="`negative` sampling, or the full `softmax`, for up to 20,000 words.",
    )
    negatives: int = Field(default=5, ge=1, le=1000, description="Noise words for each true one.")
    noise_power: float = Field(
        default=0.75, ge=0, le=2, description="Noise words are drawn by their counts to this power."
    )
    sample: float | None = Field(
        default=None,
        ge=0,
        description="Words with a greater share of the text than this are thinned out, and with 0 "
        "none are. Unset: 0.0001, or 100 uses if that is more.",
    )

    def continued(self, refresh: Refresh) -> Self:
        epochs, rate = refresh.epochs or self.epochs, self.rate / 5 * refresh.rate_scale
        return self.model_copy(update={"epochs": epochs, "rate": rate})

    def epochs_for(self, words: float) -> int:
        return self.epochs or min(20, max(5, round(30e6 / words)))

    def sample_for(self, words: float) -> float:
        return max(1e-4, 100 / words) if self.sample is None else self.sample


class SkipGramSettings(Word2VecSettings):
    """Word vectors that each predict the words nearby (Mikolov et al. 2013)."""

    method: Literal["skipgram"] = method_named("skipgram")


class CbowSettings(Word2VecSettings):
    """Word vectors whose mean predicts the word in their midst (Mikolov et al. 2013)."""

    method: Literal["cbow"] = method_named("cbow")
    rate: float = with_default(Word2VecSettings, "rate", 0.1)


class FastTextSettings(Word2VecSettings):
    """Skip-gram over character n-grams, also for unseen words (Bojanowski et al. 2017)."""

    method: Literal["fasttext"] = method_named("fasttext")
    min_n: int = Field(default=3, ge=1, le=20, description="Fewest characters in an n-gram.")
    max_n: int = Field(default=6, ge=1, le=20, description="Most characters in an n-gram.")
    buckets: int = Field(
        default=2_000_000, ge=1, le=10**9, description="That n-grams are hashed to."
    )

    @model_validator(mode="after")
    def _has_lengths(self) -> "FastTextSettings":
        if self.min_n > self.max_n:
            raise ValueError(f"min_n is {self.min_n}, which is more than max_n")
        return self


class SenseClustersSettings(Word2VecSettings):
    """Skip-gram with a vector for each cluster of a word's contexts (Huang et al. 2012)."""

    method: Literal["sense-clusters"] = method_named("sense-clusters")
    senses: int = Field(default=3, ge=2, le=20, description="Most senses of a word.")
    min_uses: int = Field(default=200, ge=1, description="Rarer words keep one sense.")


class SenseAtomsSettings(Word2VecSettings):
    """Skip-gram, with each word coded as a few atoms of meaning (Arora et al. 2018)."""

    method: Literal["sense-atoms"] = method_named("sense-atoms")
    senses: int = Field(default=5, ge=1, le=20, description="Atoms in a word.")
    atoms: int | None = Field(
        default=None,
        ge=1,
        le=20_000,
        description="Unset: 2,000, or one for 15 words if that is less.",
    )
    iterations: int = Field(default=20, ge=1, description="Passes of k-SVD.")


class FactorisedVectorSettings(VectorSettings):
    """Vectors from the truncated SVD of a matrix of counts."""

    counts: Literal["raw", "log", "clipped"] = Field(
        default="raw",
        description="What a count X is taken as: X (`raw`), log(1 + X), or X `clipped`.",
    )
    clip: float = Field(default=100, gt=0, description="The most that a clipped count is.")
    power: float = Field(
        default=0.5, ge=0, le=1, description="A vector is a row of U S^power, where M = U S V'."
    )
    iterations: int = Field(default=6, ge=1, description="Of the SVD. More make it more exact.")


class PpmiSettings(Window, FactorisedVectorSettings):
    """The SVD of positive pointwise mutual information (Levy et al. 2015)."""

    method: Literal["ppmi"] = method_named("ppmi")
    smoothing: float = Field(default=0.75, gt=0, le=1, description="Power of the contexts' counts.")
    shift: float = Field(default=1, gt=0, description="Its logarithm is taken from each PMI.")


class HalSettings(Window, FactorisedVectorSettings):
    """The SVD of the counts before and after each word (Lund and Burgess 1996)."""

    sides: ClassVar[str] = "apart"

    method: Literal["hal"] = method_named("hal")
    power: float = with_default(FactorisedVectorSettings, "power", 0)
    weighting: Literal["harmonic", "ramped", "flat"] = with_default(Window, "weighting", "ramped")
    counts: Literal["raw", "log", "clipped"] = with_default(
        FactorisedVectorSettings, "counts", "log"
    )


def _columns(default: int) -> Any:
    return Field(
        default=default, ge=1, description="Only so many of the commonest words are contexts."
    )


class CoalsSettings(Window, FactorisedVectorSettings):
    """The SVD of the roots of positive correlations between words (Rohde et al. 2006)."""

    method: Literal["coals"] = method_named("coals")
    window: int = with_default(Window, "window", 4)
    weighting: Literal["harmonic", "ramped", "flat"] = with_default(Window, "weighting", "ramped")
    columns: int = _columns(14_000)


class HellingerSettings(Window, FactorisedVectorSettings):
    """The PCA of the roots of each word's distribution of contexts (Lebret and Collobert 2014)."""

    method: Literal["hellinger"] = method_named("hellinger")
    power: float = with_default(FactorisedVectorSettings, "power", 0)
    columns: int = _columns(10_000)


class LsaSettings(FactorisedVectorSettings):
    """The SVD of each word's counts in each document (Deerwester et al. 1990)."""

    method: Literal["lsa"] = method_named("lsa")
    power: float = with_default(FactorisedVectorSettings, "power", 0)
    counts: Literal["raw", "log", "clipped"] = with_default(
        FactorisedVectorSettings, "counts", "log"
    )
    word_weights: Literal["entropy", "idf"] = Field(
        default="entropy",
        description="A word's weight. `entropy` with log counts is log-entropy, and `idf` with raw "
        "counts is tf-idf.",
    )
