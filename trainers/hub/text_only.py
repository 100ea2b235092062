"""Models that are more than their transformer, which is all that `transformers` could run.

Their `config.json` makes that library refuse the folder. The transformer alone is an export.
"""

import shutil
from pathlib import Path

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json, write_json, write_text
from ...transforms.text.tokenizers.tokenizer import FILES
from .checkpoint import WEIGHTS
from .embedder import EmbedderConfig
from .families import CONFIG, TEXT_ONLY, TEXTMILL_MODEL_TYPE, transformer_config, without_paths

# The auto classes refuse our `model_type`. Any other class looks for this missing file, and fails.
_NO_WEIGHTS = "open-with-textmill-or-export-as-text-only.safetensors"
_CARD = """\
# The transformer of a `{method}` model

This is the text-only export of a model that textmill made. It has the transformer and its
tokenizer. It has none of the entity vectors, knowledge layers, stored contexts or task heads that
`transformers` has no class for, so its outputs are not those of a model that has any, and that
model's scores do not hold for it.
"""


def reserve_for_textmill(folder: Path) -> None:
    """Rewrites `config.json`, so that `transformers` refuses the folder."""
    config = read_json(folder / CONFIG)
    if config["model_type"] != TEXTMILL_MODEL_TYPE:
        stub = {"model_type": TEXTMILL_MODEL_TYPE, "transformers_weights": _NO_WEIGHTS}
        write_json(folder / CONFIG, stub | {TEXT_ONLY: [without_paths(config)]})


def write_text_only(model: Path, name: str, out: Path) -> str:
    """Exports a model's transformer alone, as a folder that `transformers` opens."""
    method = read_json(model / "model.json")["method"]
    config = transformer_config(read_json(model / CONFIG)) if (model / CONFIG).is_file() else {}
    if (
        config.get("model_type", TEXTMILL_MODEL_TYPE) == TEXTMILL_MODEL_TYPE
        or not (model / WEIGHTS).is_file()
    ):
        raise TextmillError(
            f"{name} is a {method} model, with no transformer that `transformers` has a class for."
        )
    for file in (WEIGHTS, *FILES):
        shutil.copyfile(model / file, out / file)
    write_json(out / CONFIG, without_paths(config))
    write_text(out / "README.md", _CARD.format(method=method))
    if embedder := EmbedderConfig.stored({path.name: path for path in model.iterdir()}):
        embedder.write_modules(out)
    return "It has the transformer alone, and its README.md says what that lacks."
