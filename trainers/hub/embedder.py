"""What a checkpoint of sentence-transformers says of how its states become one vector."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...schemas.errors import TextmillError, suggest
from ...schemas.storage.atomic import read_json, write_json

FILE = "embedder.json"  # ours, since a model's folder has no folders in it
MODULES = "modules.json"
_LENGTH, _PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
# Each kind of pooling and the older flag for it, in the order in which they are joined.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}

# One of a checkpoint's files, if it has that file.
Find = Callable[[str], bytes | None]


def is_embedder(name: str, find: Find) -> bool:
    """A cross-encoder may list modules too, but none that pools."""
    if find(FILE):
        return True
    return any(kind.endswith("Pooling") for kind, _ in _modules(name, find))


@dataclass(frozen=True)
class Embedder:
    pooling: list[str]
    width: int  # of the states
    normalize: bool
    length: int  # in tokens, with the special ones. The rest of a text is not read
    lowercase: bool
    prompts: dict[str, str]
    default_prompt: str | None
    pools_prompt: bool
    similarity: str
    other_modules: list[str]  # that textmill cannot run

    @classmethod
    def read(cls, name: str, find: Find, width: int, longest: int) -> "Embedder":
        """From the files of sentence-transformers, beside a transformer of this size."""
        modules = _modules(name, find)
        kinds = [kind for kind, _ in modules]
        others = [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]
        folder = dict(modules).get("Pooling", "1_Pooling")
        files = f"{folder}/config.json", _LENGTH, _PROMPTS, "tokenizer_config.json"
        pooling, reading, prompting, tokenizer = (_fields(name, find, file) for file in files)
        modes = pooling.get("pooling_mode") or [m for m, on in _FLAGS.items() if pooling.get(on)]
        modes = [modes] if isinstance(modes, str) else modes
        if not others and not (modes and set(modes) <= set(_FLAGS)):
            raise TextmillError(f"{name}: {files[0]} must name a pooling: {', '.join(_FLAGS)}.")
        length = reading.get("max_seq_length") or tokenizer.get("model_max_length") or longest
        return cls(
            pooling=modes,
            width=width,
            normalize="Normalize" in kinds,
            length=int(min(length, longest)),
            lowercase=bool(reading.get("do_lower_case")),
            prompts=prompting.get("prompts") or {},
            default_prompt=prompting.get("default_prompt_name"),
            pools_prompt=pooling.get("include_prompt", True),
            similarity=prompting.get("similarity_fn_name") or "cosine",
            other_modules=others,
        )

    def require_known_modules(self, name: str) -> None:
        if self.other_modules:
            raise TextmillError(
                f"{name} is a sentence embedder with a {self.other_modules[0]} module, which "
                "textmill cannot run. Choose another, or give the task plain_encoder: true to "
                "start from its transformer alone."
            )

    @classmethod
    def stored(cls, files: Mapping[str, Path]) -> "Embedder | None":
        return cls(**read_json(files[FILE])) if FILE in files else None

    def dump(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    def prompted(self, text: str, prompt: str | None = None) -> str:
        """As the transformer is to read it, after the prompt of this name or the default one."""
        if (prompt := prompt or self.default_prompt) and prompt not in self.prompts:
            raise TextmillError(f"There is no prompt {prompt!r}. {suggest(prompt, self.prompts)}")
        text = ((self.prompts[prompt] if prompt else "") + text).strip()
        return text.lower() if self.lowercase else text

    def write_modules(self, folder: Path) -> None:
        """Makes the transformer in this folder one that sentence-transformers opens."""
        modules = {"Transformer": "", "Pooling": "1_Pooling"}
        modules |= {"Normalize": "2_Normalize"} if self.normalize else {}
        listed = [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(modules.items())
        ]
        pooling: dict[str, Any] = {flag: mode in self.pooling for mode, flag in _FLAGS.items()}
        pooling |= {"word_embedding_dimension": self.width, "include_prompt": self.pools_prompt}
        reading = {"max_seq_length": self.length, "do_lower_case": self.lowercase}
        prompting = {"prompts": self.prompts, "default_prompt_name": self.default_prompt}
        write_json(folder / MODULES, listed)
        write_json(folder / "1_Pooling" / "config.json", pooling)
        write_json(folder / _LENGTH, reading)
        write_json(folder / _PROMPTS, prompting | {"similarity_fn_name": self.similarity})


def _modules(name: str, find: Find) -> list[tuple[str, str]]:
    """Each one's class and folder."""
    try:
        listed = json.loads(find(MODULES) or "[]")
        return [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise TextmillError(f"{name}: {MODULES} is no list of modules. Restore it.") from None


def _fields(name: str, find: Find, file: str) -> dict[str, Any]:
    try:
        return dict(json.loads(find(file) or "{}"))
    except (ValueError, TypeError):
        raise TextmillError(f"{name}: {file} is not a JSON object.") from None
