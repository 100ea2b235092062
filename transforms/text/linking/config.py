"""All the settings of a linker, and how they make it read text."""

from dataclasses import asdict, dataclass, replace

import orjson
import pyarrow as pa

from ....schemas.config.knowledge import LinkerSettings, MatchingRule
from ....schemas.workspace.artifacts import Part
from ..words.orthography import Orthography
from ..words.splitter import Splitter
from .spans import MentionSpans
from .table.aliases import Aliases
from .words.atoms import WITH_CLITICS, Atoms, mark_inner
from .words.folding import word_folder
from .words.stems import Stems, narrow_to_stems

SETTINGS = "linker.json"
# The table's name says by which orthography its keys were made. If the settings said so, every
# linker would have other bytes than 0.1.0 stored, and the models that rest on it be trained again.
ALIASES = "caseless-aliases"
LEGACY_ALIASES = "aliases"
# A linker's part has the files of its networks under these prefixes.
RERANKER_PREFIX = "reranker-"
TRAINED_PREFIX = "trained-"
NETWORK_PREFIXES = (RERANKER_PREFIX, TRAINED_PREFIX)
# Of a model's files, these are its own alias matcher, or change without changing its answers.
_UNNEEDED_FILES = ("linker", "README", "recipe", "manifest", "lineage", "trained-on", "metrics")
_UNNEEDED_FILES += ("history", "neighbors", "map.", "statistics")


def with_network(linker: Part, model: Part, prefix: str) -> Part:
    """Adds a published model's files to a linker's, so that the linker is complete in itself."""
    # A reranker has its vectors in a table too, whereas a detector may be built on word vectors.
    unneeded = (*_UNNEEDED_FILES, "vectors.txt") if prefix == RERANKER_PREFIX else _UNNEEDED_FILES
    files = {
        prefix + name: file for name, file in model.files.items() if not name.startswith(unneeded)
    }
    return replace(linker, files=linker.files | files)


def network_of(linker: Part, prefix: str) -> Part:
    """The files that `with_network` has added, under their own names."""
    names = [name for name in linker.files if name.startswith(prefix)]
    return Part(files={name.removeprefix(prefix): linker.files[name] for name in names})


@dataclass(frozen=True)
class LinkerConfig:
    """All the settings of a linker, which are stored with it."""

    linking: LinkerSettings
    language: str
    normalize: str
    words: Splitter

    @property
    def cased(self) -> bool:
        return self.linking.case != "ignore"

    @property
    def any_capitals(self) -> bool:
        """Whether a case-sensitive name is also linked where it is written all in capitals."""
        return self.linking.case == "auto" and self.words.orthography is not Orthography.LEGACY

    def atoms_of(self, texts: pa.Array) -> Atoms:
        """Splits texts into atoms, and marks the word edges in scripts without spaces."""
        atoms = Atoms.of(texts, self.words.orthography, self.cased)
        mark_inner(atoms, texts, self.words)
        return atoms

    def uses(self, rule: MatchingRule) -> bool:
        return rule in self.linking.matching

    def fold(self, atoms: Atoms, texts: pa.Array) -> Atoms:
        """The same atoms, with keys that a word shares with its variants."""
        if not self.uses("variants"):
            return atoms
        return word_folder(self.language, self.words.orthography).fold(atoms, texts)

    def drop_clitics(
        self, atoms: Atoms, texts: pa.Array, annotated: MentionSpans, aliases: Aliases | None
    ) -> None:
        if (atoms.flags & WITH_CLITICS).any():
            stems = Stems.of(atoms, texts, self.language, self.words.orthography)
            narrow_to_stems(atoms, stems, annotated, aliases, self.cased)

    def dump(self) -> str:
        linking = self.linking.model_dump() | {"matching": sorted(set(self.linking.matching))}
        if not linking["matching"]:
            del linking["matching"]
        fields = asdict(self) | {"linking": linking}
        if self.words.orthography is Orthography.UNICODE:
            del fields["words"]["orthography"]
        return orjson.dumps(fields).decode()

    @classmethod
    def read(cls, linker: Part) -> "LinkerConfig":
        fields = orjson.loads(linker.files[SETTINGS].local().read_bytes())
        if ALIASES in linker.files:
            fields["words"].setdefault("orthography", Orthography.UNICODE)
        fields["linking"].setdefault("matching", [])  # A linker keeps the rules it was built with.
        return cls(
            linking=LinkerSettings(**fields["linking"]),
            language=fields["language"],
            normalize=fields["normalize"],
            words=Splitter.read(fields["words"]),
        )
