"""What each family of `transformers` calls our modules.

`{}` stands for a layer's index. Where we list several of their modules for one of ours, its weight
is theirs stacked in that order.
"""

WeightNames = dict[str, list[str]]


def _layers(our_stack: str, their_layer: str, parts: dict[str, str]) -> WeightNames:
    """`parts` maps each module of our block to the names of theirs, separated by spaces."""
    return {
        f"{our_stack}.blocks.{{}}.{part}": [f"{their_layer}.{name}" for name in names.split()]
        for part, names in parts.items()
    }


def _like_bert(base: str) -> WeightNames:
    parts = {
        "qkv": "attention.self.query attention.self.key attention.self.value",
        "out": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
        "output_norm": "output.LayerNorm",
    }
    return _layers("encoder", f"{base}.encoder.layer.{{}}", parts) | _embeddings(base)


def _embeddings(base: str) -> WeightNames:
    return {
        "encoder.tokens": [f"{base}.embeddings.word_embeddings"],
        "encoder.positions": [f"{base}.embeddings.position_embeddings"],
        "encoder.segments": [f"{base}.embeddings.token_type_embeddings"],
        "encoder.norm": [f"{base}.embeddings.LayerNorm"],
    }


def _head(dense: str, norm: str, bias: str) -> WeightNames:
    return {"head.dense": [dense], "head.norm": [norm], "head": [bias]}


_BERT_HEAD = _head(
    "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions"
)
BERT = _like_bert("bert") | _BERT_HEAD
BERT |= {"next.pooler": ["bert.pooler.dense"], "next.classes": ["cls.seq_relationship"]}

ROFORMER = _like_bert("roformer") | _BERT_HEAD

ROBERTA = _like_bert("roberta") | _head("lm_head.dense", "lm_head.layer_norm", "lm_head")
ROBERTA |= {"next.pooler": ["roberta.pooler.dense"]}

DISTILBERT = _embeddings("distilbert") | _head(
    "vocab_transform", "vocab_layer_norm", "vocab_projector"
)
DISTILBERT |= _layers(
    "encoder",
    "distilbert.transformer.layer.{}",
    {
        "qkv": "attention.q_lin attention.k_lin attention.v_lin",
        "out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "down": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
)

MODERNBERT = _head("head.dense", "head.norm", "decoder") | {
    "encoder.tokens": ["model.embeddings.tok_embeddings"],
    "encoder.norm": ["model.embeddings.norm"],
    "encoder.final_norm": ["model.final_norm"],
}
MODERNBERT |= _layers(
    "encoder",
    "model.layers.{}",
    {
        "qkv": "attn.Wqkv",
        "out": "attn.Wo",
        "attention_norm": "attn_norm",
        "up": "mlp.Wi",
        "down": "mlp.Wo",
        "output_norm": "mlp_norm",
    },
)


GPT2 = {
    "encoder.tokens": ["transformer.wte"],
    "encoder.positions": ["transformer.wpe"],
    "encoder.final_norm": ["transformer.ln_f"],
    "output": ["lm_head"],
}
GPT2 |= _layers(
    "encoder",
    "transformer.h.{}",
    {
        "qkv": "attn.c_attn",
        "out": "attn.c_proj",
        "attention_norm": "ln_1",
        "up": "mlp.c_fc",
        "down": "mlp.c_proj",
        "output_norm": "ln_2",
    },
)

LLAMA = {
    "encoder.tokens": ["model.embed_tokens"],
    "encoder.final_norm": ["model.norm"],
    "output": ["lm_head"],
}
LLAMA |= _layers(
    "encoder",
    "model.layers.{}",
    {
        "qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "out": "self_attn.o_proj",
        "attention_norm": "input_layernorm",
        "up": "mlp.gate_proj mlp.up_proj",
        "down": "mlp.down_proj",
        "output_norm": "post_attention_layernorm",
    },
)


def t5(gated: bool) -> WeightNames:
    names = {"encoder.tokens": ["shared"], "output": ["lm_head"]}
    # Their sublayers are numbered, and in the decoder cross-attention comes before feed-forward.
    for stack, feed_forward in (("encoder", 1), ("decoder", 2)):
        dense = f"{feed_forward}.DenseReluDense"
        parts = {
            "qkv": "0.SelfAttention.q 0.SelfAttention.k 0.SelfAttention.v",
            "out": "0.SelfAttention.o",
            "attention_norm": "0.layer_norm",
            "up": f"{dense}.wi_0 {dense}.wi_1" if gated else f"{dense}.wi",
            "down": f"{dense}.wo",
            "output_norm": f"{feed_forward}.layer_norm",
        }
        names |= _layers(stack, f"{stack}.block.{{}}.layer", parts)
        names[f"{stack}.relative"] = [
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        ]
        names[f"{stack}.final_norm"] = [f"{stack}.final_layer_norm"]
    cross = {
        "cross.query": "EncDecAttention.q",
        "cross.key_value": "EncDecAttention.k EncDecAttention.v",
        "cross.out": "EncDecAttention.o",
        "cross.norm": "layer_norm",
    }
    return names | _layers("decoder", "decoder.block.{}.layer.1", cross)
