"""Small random checkpoints of each family, saved by `transformers` with its own tokenizers."""

import json

import tokenizers
import torch
import transformers as hf

from helpers import sentences

_SIZE = dict(hidden_size=32, num_hidden_layers=3, num_attention_heads=2, intermediate_size=48)
_T5 = dict(d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=2, decoder_start_token_id=0)
_ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def _learned(tokenizer, special, **options):
    tokenizer.train_from_iterator(
        [*sentences(50), "<x_0>"], 300, special_tokens=special, show_progress=False, **options
    )
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model.get("merges", [])]


def _wordpiece():
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return hf.BertTokenizer(_learned(tokenizers.BertWordPieceTokenizer(), special)[0])


def _bpe():
    return hf.RobertaTokenizer(*_learned(tokenizers.ByteLevelBPETokenizer(), _ROBERTA))


def _byte_level():
    return hf.GPT2Tokenizer(*_learned(tokenizers.ByteLevelBPETokenizer(), ["<|endoftext|>"]))


def _pieces(special):
    vocabulary, _ = _learned(tokenizers.SentencePieceUnigramTokenizer(), special, unk_token="<unk>")
    return [tuple(piece) for piece in vocabulary]


def _t5():
    sentinels = [(f"<extra_id_{number}>", 0.0) for number in range(99, -1, -1)]
    return hf.T5Tokenizer(_pieces(["<pad>", "</s>", "<unk>"]) + sentinels)


# The classes are named by strings, because `transformers` takes seconds to import them.
FAMILIES = {
    "bert": (_wordpiece, "BertForPreTraining", _SIZE),
    "bert-body": (_wordpiece, "BertModel", _SIZE),
    "distilbert": (
        _wordpiece,
        "DistilBertForMaskedLM",
        dict(dim=32, n_layers=2, n_heads=2, hidden_dim=48),
    ),
    "roberta": (_bpe, "RobertaForMaskedLM", _SIZE | {"type_vocab_size": 1}),
    "xlm-roberta": (
        lambda: hf.XLMRobertaTokenizer(_pieces(_ROBERTA)),
        "XLMRobertaForMaskedLM",
        _SIZE,
    ),
    "modernbert": (
        _bpe,
        "ModernBertForMaskedLM",
        _SIZE
        | dict(
            local_attention=8,
            pad_token_id=1,
            bos_token_id=0,
            eos_token_id=2,
            cls_token_id=0,
            sep_token_id=2,
        ),
    ),
    "t5": (_t5, "T5ForConditionalGeneration", _T5),
    "t5-gated": (
        _t5,
        "T5ForConditionalGeneration",
        _T5 | dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False, num_decoder_layers=3),
    ),
}


_DEBERTA_V3 = dict(
    relative_attention=True,
    position_buckets=8,
    pos_att_type=["p2c", "c2p"],
    position_biased_input=False,
    share_att_key=True,
    norm_rel_ebd="layer_norm",
)
WRAPPED_FAMILIES = {
    "deberta-v3": (_wordpiece, "DebertaV2ForMaskedLM", _SIZE | _DEBERTA_V3),
    "mpnet": (_bpe, "MPNetForMaskedLM", _SIZE),
    "electra": (_wordpiece, "ElectraForMaskedLM", _SIZE | {"embedding_size": 16}),
}
_GROUPED = _SIZE | dict(num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=64)
_LLAMA_3_ROPE = dict(
    rope_type="llama3",
    rope_theta=500_000,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=16,
)
CAUSAL_FAMILIES = {
    "llama-grouped": (_byte_level, "LlamaForCausalLM", _GROUPED | {"eos_token_id": 0}),
    "llama-3": (_byte_level, "LlamaForCausalLM", _GROUPED | {"rope_parameters": _LLAMA_3_ROPE}),
    "qwen": (
        _byte_level,
        "Qwen3ForCausalLM",
        _GROUPED | dict(head_dim=8, tie_word_embeddings=True),
    ),
}


def save_checkpoint(family, folder):
    make_tokenizer, class_name, config = (FAMILIES | WRAPPED_FAMILIES | CAUSAL_FAMILIES)[family]
    model_class = getattr(hf, class_name)
    torch.manual_seed(0)
    tokenizer = make_tokenizer()
    model = model_class(model_class.config_class(vocab_size=len(tokenizer), **config))
    for weight in model.parameters():  # or every norm and bias could stand for any other
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


PROMPTS = {"query": "the cargo: ", "document": ""}


def save_embedder(folder, *modules, pooling=None, default=None):
    save_checkpoint("bert-body", folder)
    paths = {"Transformer": "", "Pooling": "1_Pooling"} | {
        module: f"2_{module}" for module in modules
    }
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{module}"}
            for module, path in paths.items()
        ],
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 16},
        "config_sentence_transformers.json": {"prompts": PROMPTS, "default_prompt_name": default},
    }
    (folder / "1_Pooling").mkdir()
    for name, fields in files.items():
        (folder / name).write_text(json.dumps(fields))
    return folder


def open_theirs(folder):
    """The model, and the names of the weights that it found none for."""
    decodes = hf.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto = hf.AutoModelForSeq2SeqLM if decodes else hf.AutoModelForMaskedLM
    model, report = auto.from_pretrained(folder, output_loading_info=True, dtype=torch.float32)
    return model, report["missing_keys"]


@torch.no_grad()
def their_logits(model, ids, written=None):
    decoder = {"decoder_input_ids": torch.tensor([written])} if written else {}
    return model(torch.tensor([ids]), **decoder).logits[0]
