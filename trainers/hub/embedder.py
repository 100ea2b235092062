"""The settings of a sentence-transformers checkpoint: its pooling, length and prompts."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from ...schemas.errors import TextmillError, suggest
from ...schemas.storage.atomic import read_json, write_json

FILE = "embedder.json"  # the settings that textmill reads, gathered from the files below
MODULES = "modules.json"
_INPUT_CONFIG = "sentence_bert_config.json"
_MODEL_CONFIG = "config_sentence_transformers.json"
_POOLING_FOLDER = "1_Pooling"
MODULE_FILES = (MODULES, _INPUT_CONFIG, _MODEL_CONFIG, _POOLING_FOLDER, "1_Pooling/config.json")
PLAIN_LENGTH = 256  # the most tokens that a plain encoder embeds
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")
# Each pooling mode and the older flag for it, in the order in which their vectors are concatenated.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}

Role = Literal["query", "document"]
# The names of the prompts that sentence-transformers looks for, in order.
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}

# Returns the content of one of a checkpoint's files, or None if it has no such file.
ReadFile = Callable[[str], bytes | None]


def is_embedder(name: str, read_file: ReadFile) -> bool:
    """A cross-encoder may list modules too, but none that pools."""
    if read_file(FILE):
        return True
    return any(module.endswith("Pooling") for module, _ in _modules(name, read_file))


@dataclass(frozen=True)
class EmbedderConfig:
    """How a transformer's states become a text's vector. The fields are the keys of `FILE`."""

    pooling: list[str]
    width: int  # the width of the transformer's states
    normalize: bool
    length: int  # A text is truncated to this many tokens, counting the special ones.
    lowercase: bool
    prompts: dict[str, str]
    default_prompt: str | None
    pools_prompt: bool
    similarity: str
    other_modules: list[str]  # the modules that textmill cannot run

    @classmethod
    def read(cls, name: str, read_file: ReadFile, width: int, max_length: int) -> "EmbedderConfig":
        """Reads the files of sentence-transformers. The sizes are those of the transformer."""
        modules = _modules(name, read_file)
        classes = [module for module, _ in modules]
        other_modules = [module for module in classes if module not in _KNOWN_MODULES]
        pooling_file = dict(modules).get("Pooling", "1_Pooling") + "/config.json"
        pooling = _read_object(name, read_file, pooling_file)
        input_config = _read_object(name, read_file, _INPUT_CONFIG)
        model_config = _read_object(name, read_file, _MODEL_CONFIG)
        tokenizer_config = _read_object(name, read_file, "tokenizer_config.json")

        modes = _pooling_modes(pooling)
        has_known_pooling = modes and set(modes) <= set(_POOLING_FLAGS)
        if not other_modules and not has_known_pooling:
            known = ", ".join(_POOLING_FLAGS)
            raise TextmillError(f"{name}: {pooling_file} must name a pooling: {known}.")
        length = input_config.get("max_seq_length") or tokenizer_config.get("model_max_length")
        return cls(
            pooling=modes,
            width=width,
            normalize="Normalize" in classes,
            length=int(min(length or max_length, max_length)),
            lowercase=bool(input_config.get("do_lower_case")),
            prompts=model_config.get("prompts") or {},
            default_prompt=model_config.get("default_prompt_name"),
            pools_prompt=pooling.get("include_prompt", True),
            similarity=model_config.get("similarity_fn_name") or "cosine",
            other_modules=other_modules,
        )

    @classmethod
    def plain(cls, width: int, max_length: int | None) -> "EmbedderConfig":
        """For an encoder that was never an embedder."""
        return cls(
            pooling=["mean"],
            width=width,
            normalize=True,
            length=min(PLAIN_LENGTH, max_length or PLAIN_LENGTH),
            lowercase=False,
            prompts={},
            default_prompt=None,
            pools_prompt=True,
            similarity="cosine",
            other_modules=[],
        )

    @property
    def vector_width(self) -> int:
        return self.width * len(self.pooling)

    @property
    def compares_directions(self) -> bool:
        """Whether documents rank as by the cosine. Otherwise it is by the dot product."""
        if self.similarity not in ("cosine", "dot") and not self.normalize:
            raise TextmillError(f"textmill cannot search by the {self.similarity} distance.")
        return self.normalize or self.similarity == "cosine"

    def prompt_for(self, role: Role) -> str | None:
        return next((name for name in _PROMPT_NAMES[role] if self.prompts.get(name)), None)

    def require_known_modules(self, name: str) -> None:
        if self.other_modules:
            raise TextmillError(
                f"{name} is a sentence embedder with a {self.other_modules[0]} module, which "
                "textmill cannot run. Choose another, or give a classify task plain_encoder: true "
                "to start from its transformer alone."
            )

    @classmethod
    def stored(cls, files: Mapping[str, Path]) -> "EmbedderConfig | None":
        return cls(**read_json(files[FILE])) if FILE in files else None

    def dump(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    def prompted(self, text: str, prompt: str | None = None) -> str:
        """The text as the transformer reads it, after the prompt of this name or the default."""
        prompt = prompt or self.default_prompt
        if prompt and prompt not in self.prompts:
            raise TextmillError(f"There is no prompt {prompt!r}. {suggest(prompt, self.prompts)}")
        prefix = self.prompts[prompt] if prompt else ""
        text = (prefix + text).strip()
        return text.lower() if self.lowercase else text

    def write_modules(self, folder: Path) -> None:
        """Makes the transformer in this folder one that sentence-transformers opens."""
        paths = {"Transformer": "", "Pooling": _POOLING_FOLDER}
        if self.normalize:
            paths["Normalize"] = "2_Normalize"
        flags = {flag: mode in self.pooling for mode, flag in _POOLING_FLAGS.items()}
        pooling = {"word_embedding_dimension": self.width, "include_prompt": self.pools_prompt}
        input_config = {"max_seq_length": self.length, "do_lower_case": self.lowercase}
        model_config = {
            "prompts": self.prompts,
            "default_prompt_name": self.default_prompt,
            "similarity_fn_name": self.similarity,
        }
        write_module_list(folder, paths)
        write_json(folder / _POOLING_FOLDER / "config.json", flags | pooling)
        write_json(folder / _INPUT_CONFIG, input_config)
        write_json(folder / _MODEL_CONFIG, model_config)


def write_module_list(folder: Path, paths: Mapping[str, str]) -> None:
    """`paths` has the subfolder of each class of sentence-transformers, in their order."""
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": path,
            "type": f"sentence_transformers.models.{module}",
        }
        for index, (module, path) in enumerate(paths.items())
    ]
    write_json(folder / MODULES, modules)


def _pooling_modes(pooling: dict[str, Any]) -> list[str]:
    if modes := pooling.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else modes
    return [mode for mode, flag in _POOLING_FLAGS.items() if pooling.get(flag)]


def _modules(name: str, read_file: ReadFile) -> list[tuple[str, str]]:
    """Each module's class and folder."""
    try:
        listed = json.loads(read_file(MODULES) or "[]")
        return [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise TextmillError(f"{name}: {MODULES} is no list of modules. Restore it.") from None


def _read_object(name: str, read_file: ReadFile, file: str) -> dict[str, Any]:
    try:
        return dict(json.loads(read_file(file) or "{}"))
    except (ValueError, TypeError):
        raise TextmillError(f"{name}: {file} is not a JSON object.") from None
