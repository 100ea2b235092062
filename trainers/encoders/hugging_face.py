"""Our encoder as a `BertForMaskedLM` folder, and back."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from ...schemas.files import read_json, write_json
from ...schemas.settings import SPECIAL_TOKENS
from ...transforms.text.bpe import PAD
from ..neural.transformer import INIT_STD, NORM_EPSILON, Shape
from .masked_lm import MaskedLM

# Our modules' names, and theirs. A module with several is cut into equal parts.
_OUTER = {
    "encoder.tokens": ["bert.embeddings.word_embeddings"],
    "encoder.positions": ["bert.embeddings.position_embeddings"],
    "encoder.segments": ["bert.embeddings.token_type_embeddings"],
    "encoder.norm": ["bert.embeddings.LayerNorm"],
    "head.dense": ["cls.predictions.transform.dense"],
    "head.norm": ["cls.predictions.transform.LayerNorm"],
    "head": ["cls.predictions"],
}
_BLOCK = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
}
_CONFIG = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "vocabulary": "vocab_size",
    "length": "max_position_embeddings",
    "dropout": "hidden_dropout_prob",
}


def export(model: MaskedLM, tokenizer: Path, folder: Path) -> None:
    """Heads that BERT lacks go to `heads.safetensors`, under our own names."""
    shape, weights, heads = model.encoder.shape, {}, {}
    for name, weight in model.state_dict().items():
        if theirs := _their_names(name):
            weights |= zip(theirs, (p.clone() for p in weight.chunk(len(theirs))), strict=True)
        else:
            heads[name] = weight
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    if heads:
        save_file(heads, folder / "heads.safetensors")
    config = {
        "architectures": ["BertForMaskedLM"],
        "model_type": "bert",
        **{theirs: getattr(shape, ours) for ours, theirs in _CONFIG.items()},
        "attention_probs_dropout_prob": shape.dropout,
        "intermediate_size": 4 * shape.width,
        "hidden_act": "gelu",
        "layer_norm_eps": NORM_EPSILON,
        "initializer_range": INIT_STD,
        "type_vocab_size": 2,
        "pad_token_id": PAD,
        "tie_word_embeddings": True,
    }
    write_json(folder / "config.json", config)
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": shape.length,
            "clean_up_tokenization_spaces": False,
            **{f"{token.strip('[]').lower()}_token": token for token in SPECIAL_TOKENS},
        },
    )


def restore(folder: Path) -> MaskedLM:
    config, weights = read_json(folder / "config.json"), load_file(folder / "model.safetensors")
    model = MaskedLM(Shape(**{ours: config[theirs] for ours, theirs in _CONFIG.items()}))
    model.load_state_dict(
        {name: torch.cat([weights[n] for n in _their_names(name)]) for name in model.state_dict()}
    )
    return model.eval()


def _their_names(name: str) -> list[str]:
    module, _, kind = name.rpartition(".")
    if module.startswith("encoder.blocks."):
        *_, layer, part = module.split(".")
        return [f"bert.encoder.layer.{layer}.{theirs}.{kind}" for theirs in _BLOCK[part]]
    return [f"{theirs}.{kind}" for theirs in _OUTER.get(module, [])]
