"""What the `entities` and `mentions` stages can be told."""

import operator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from ..errors import suggest
from .corpus import TableOptions
from .settings import LANGUAGE_CODE, Settings, listed

# What each kind of file holds, and the column names that are understood without a mapping.
COLUMNS = {
    "entities": {
        "id": ("id", "entity_id", "entity", "qid", "_id"),
        "name": ("name", "label", "title"),
        "aliases": ("aliases", "alias", "synonyms", "alternatives"),
        "type": ("type", "types"),
        "description": ("description",),
        "page": ("page",),
    },
    "triples": {
        "head": ("head", "subject", "source", "from", "src", "entity1", "head_id", "subject_id"),
        "relation": ("relation", "predicate", "property", "rel", "relationship"),
        "tail": ("tail", "object", "target", "to", "dst", "entity2", "tail_id", "object_id"),
    },
    "mentions": {
        "document": ("document", "doc", "document_id", "doc_id"),
        "char_start": ("char_start", "start"),
        "char_end": ("char_end", "end"),
        "entity": ("entity", "entity_id"),
        "text": ("text",),
    },
}


class KnowledgeTable(TableOptions):
    """Files of a knowledge base."""

    path: str = Field(description="A file, a folder or a glob, on a disk or in a bucket.")
    columns: dict[str, str] = Field(
        default={},
        description="The file's own names for our columns, such as `{id: sku, name: product}`. A "
        "table with no header has the columns `1`, `2` and so on.",
    )
    split: Literal["train", "validation", "test"] = Field(
        default="train", description="Triples of `validation` and `test` are only scored on."
    )
    id_prefix: str | dict[Literal["head", "tail"], str] | None = Field(
        default=None,
        exclude_if=lambda prefix: prefix is None,
        description="Is put before each of the file's entity ids, other than IRIs. For triples it "
        "may be `{head: ..., tail: ...}`.",
    )
    synonyms: bool = Field(
        default=False,
        exclude_if=operator.not_,
        description="Its ids are those of other tables, also where it gives them other names.",
    )

    @model_serializer(mode="wrap")
    def _without_unset_layout(self, dump: Any) -> dict[str, Any]:
        """Stored digests of a knowledge base stay valid for as long as these keys are unset."""
        unset = {key for key in ("header", "quotes") if getattr(self, key) is None}
        return {key: value for key, value in dump(self).items() if key not in unset}

    def prefix_of(self, column: str) -> str | None:
        """None if the recipe does not say."""
        if isinstance(self.id_prefix, dict):
            return self.id_prefix.get("head" if column == "head" else "tail", "")
        return self.id_prefix


def _tables(given: Any) -> Any:
    items = [] if given is None else listed(given)
    return [{"path": item} if isinstance(item, str) else item for item in items]


Tables = Annotated[list[KnowledgeTable], BeforeValidator(_tables)]


class KnowledgeBaseSettings(Settings):
    """The files that the `entities` stage reads."""

    entities: Tables = Field(
        default=[],
        description="CSV, TSV, Parquet or JSON with `id`, `name`, and optionally `aliases` (split "
        "by `|`), `type`, `description` and `page`; N-Triples; or a dump of Wikidata or a wiki. "
        "Unset: the ends of the triples, or else the pages of a wiki in the corpus. An entry may "
        "be `{path: ...}` with `columns`, `id_prefix`, `synonyms`, and a corpus's keys from "
        "`encoding` to `comments`.",
    )
    triples: Tables = Field(
        default=[], description="Tables of `head`, `relation` and `tail`, or N-Triples."
    )
    wiki: bool = Field(
        default=False,
        description="Take the pages of the corpus's wiki dumps as entities, beside the others. "
        "Naming one of those dumps under `entities` does the same.",
    )
    language: str = Field(
        default="en",
        pattern=LANGUAGE_CODE,
        description="That of the text. It says which labels of Wikidata and N-Triples are read, "
        "whose common words are not linked, and whose rules of case hold.",
    )

    @property
    def id_prefixes(self) -> list[str]:
        """Those of the tables of entities."""
        prefixes = (table.id_prefix for table in self.entities)
        return sorted({prefix for prefix in prefixes if prefix and isinstance(prefix, str)})

    @property
    def reads_the_corpus(self) -> bool:
        return self.wiki or not (self.entities or self.triples)


class Linking(Settings):
    """How aliases are found in text."""

    case: Literal["auto", "exact", "ignore"] = Field(
        default="auto",
        description="`auto` respects the case of short aliases and common words, and `exact` of "
        "all. `ignore` suits text in one case.",
    )
    scope: Literal["auto", "domain", "general"] = Field(
        default="auto",
        exclude_if=lambda scope: scope == "auto",
        description="A `domain`'s entities are linked even by names that are common words. "
        "`general` ones, as of an encyclopedia, need more evidence. With `auto`, those are general "
        "that have a wiki `page`, or an id of Wikidata or DBpedia.",
    )
    candidates: int = Field(default=30, ge=1, le=1000, description="Most entities for a mention.")
    min_prior: float = Field(default=0.01, ge=0, le=1, description="Of a candidate.")
    min_link_probability: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="Of the linked documents that have an anchor's words, the share that must "
        "link them.",
    )
    min_confidence: float = Field(
        default=0.6, ge=0, le=1, description="Below it, a mention is left unlinked as unsure."
    )
    rerank: str = Field(
        default="context",
        min_length=1,
        description="What chooses among candidates: `context`, the `prior` alone, or the name of "
        "a `blink` model.",
    )
    dates: bool = Field(default=True, description="Mark dates too.")


class Knowledge(Linking, KnowledgeBaseSettings):
    """The knowledge base, and how its entities are found in the text."""

    mentions: Tables = Field(
        default=[],
        description="What your own linker wrote: `document`, `char_start`, `char_end`, `entity`, "
        "and optionally `text`.",
    )
    match: Literal["rest", "all", "none"] = Field(
        default="rest",
        description="Where aliases are looked for: in the `rest` of the documents, which "
        "`mentions` does not name, in `all`, or in `none`.",
    )
    tagger: str | None = Field(
        default=None,
        min_length=1,
        description="A hub name or folder of a model that tags names, such as "
        "`dslim/bert-base-NER`. It marks those that the knowledge base lacks.",
    )

    @model_validator(mode="after")
    def _columns_are_ours(self) -> Self:
        for key, known in COLUMNS.items():
            for table in getattr(self, key):
                if wrong := [name for name in table.columns if name not in known]:
                    raise ValueError(
                        f"{key} have no column {wrong[0]!r}. {suggest(wrong[0], known)} Ours "
                        "stands on the left, and the file's on the right."
                    )
                if table.split != "train" and key != "triples":
                    raise ValueError(f"only triples have a split. Take it out of {key}.")
                if isinstance(table.id_prefix, dict) and key != "triples":
                    raise ValueError(f"only triples have two ends. Give {key} one id_prefix.")
        return self

    @property
    def is_given(self) -> bool:
        return bool(self.entities or self.triples or self.wiki or self.mentions or self.tagger)

    @property
    def reranker(self) -> str | None:
        """The model that `rerank` names."""
        return None if self.rerank in ("context", "prior") else self.rerank

    def only(self, kind: type[Settings]) -> Any:
        return kind(**self.model_dump(include=set(kind.model_fields), exclude_unset=True))
