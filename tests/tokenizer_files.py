"""Tiny tokenizers of every family, in each layout that checkpoints have, and odd texts for them."""

import json
import random
from functools import cache, partial

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing

from textmill.transforms.text.tokenizers.pretrained import read_tokenizer

WORDS = (
    "the of heart attack Heart ATTACK New York new yorker Paris café cafe\u0301 naïve İzmir straße "
    "don't it's C++ covid-19 e.g. (see) 3.14 2024 , . !? 東京 日本語の文 Москва αβγ ไทย 한국어 "
    "مرحبا हिन्दी 🙂 👩‍🔬 ﬁne ＡＢＣ ▁ a▁ \u200b \u00ad x\u200b \u0600 \x7f \x01 \u0301 <b>"
).split(" ")
SPACES = [" "] * 14 + ["", "  ", "   ", "\n", "\n\n", " \n", "\n ", "\t", "\r\n", "\xa0", "\u3000"]
ADDED = [
    AddedToken("heart attack"),
    AddedToken("New York City", normalized=False),
    AddedToken("covid-19"),
    AddedToken("C++", single_word=True),
    AddedToken("<left>", lstrip=True),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True),
    AddedToken("e.g. "),
    AddedToken(" of the"),
    AddedToken("東京 タワー", single_word=True),
]
PHRASES = [token.content for token in ADDED] + ["Heart  Attack", "heart\tattack", "new york city"]
_BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_LLAMA = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_LLAMA_3 = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def transformers():
    """Imports it on first use, since only slow tests need it and the import takes seconds."""
    import transformers

    return transformers


def odd_texts(count, seed, words=(*WORDS, *PHRASES)):
    draw = random.Random(seed)

    def text():
        parts = (
            draw.choice(choices) for _ in range(draw.randrange(12)) for choices in (words, SPACES)
        )
        return draw.choice(["", "", "", " ", "\n"]) + "".join(parts) + draw.choice(words)

    return [text() for _ in range(count)]


def _train_bpe(pre_tokenizer, special, size, normalizer=None, **options):
    """BPE is the one trainer whose result is deterministic. Some words are left unknown."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    options |= {"vocab_size": size, "special_tokens": [*special], "show_progress": False}
    tokenizer.train_from_iterator(odd_texts(200, 0, WORDS[:-4]), trainers.BpeTrainer(**options))
    fields = json.loads(tokenizer.to_str())["model"]
    return fields["vocab"], [tuple(pair) for pair in fields["merges"]]


@cache
def _wordpiece(lowercase):
    normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    pieces = [*_train_bpe(pre_tokenizers.BertPreTokenizer(), [], 160, normalizer)[0]]
    return {piece: id for id, piece in enumerate([*_BERT, *pieces, *(f"##{p}" for p in pieces)])}


@cache
def _bytes(*special, words=True):
    pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=words)
    return _train_bpe(pre_tokenizer, special, 420, initial_alphabet=pre_tokenizer.alphabet())


@cache
def _unigram(*special):
    pieces, _ = _train_bpe(pre_tokenizers.Metaspace(), special, 220)
    return [(piece, 0.0 if piece in special else -5 - id / 100) for piece, id in pieces.items()]


@cache
def _byte_fallback(words=True):
    """Llama 2 has no token that goes on past a word, but it has some for runs of spaces."""
    vocabulary, merges = _train_bpe(pre_tokenizers.Metaspace(split=words), _LLAMA, 480)
    if words:
        return vocabulary | {"▁▁": len(vocabulary)}, [("▁", "▁"), *merges]
    return vocabulary, merges


def edit(path, **fields):
    """A field that is given as `...` is removed."""
    fields = (json.loads(path.read_text()) if path.exists() else {}) | fields
    path.write_text(json.dumps({key: value for key, value in fields.items() if value is not ...}))


def bert(lowercase=True):
    return transformers().BertTokenizer(_wordpiece(lowercase), do_lower_case=lowercase)


def gpt2(**options):
    return transformers().GPT2Tokenizer(*_bytes("<|endoftext|>"), **options)


def roberta(**options):
    return transformers().RobertaTokenizer(*_bytes(*_ROBERTA), **options)


def llama(words=True, **options):
    return transformers().LlamaTokenizer(*_byte_fallback(words), add_bos_token=True, **options)


def chat():
    """Its texts start and end with other tokens than the `<|endoftext|>` that it also has."""
    vocabulary = _bytes("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    return transformers().GPT2Tokenizer(
        *vocabulary, bos_token="<|im_start|>", eos_token="<|im_end|>"
    )


def xlm_roberta():
    return transformers().XLMRobertaTokenizer(_unigram(*_ROBERTA))


def t5():
    sentinels = [(f"<extra_id_{number}>", 0.0) for number in range(99, -1, -1)]
    return transformers().T5Tokenizer(_unigram("<pad>", "</s>", "<unk>") + sentinels)


def generic(base, **steps):
    """Wraps the same vocabulary in no particular class, so that these steps take effect."""
    tokenizer = Tokenizer.from_str(base.backend_tokenizer.to_str())
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    return transformers().PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, **base.special_tokens_map
    )


def _modernbert():
    tokenizer = generic(roberta(), normalizer=normalizers.NFC())
    tokenizer.add_tokens([AddedToken(" " * size) for size in (3, 2)])
    return tokenizer


def _llama_3():
    split = pre_tokenizers.Split(Regex(_LLAMA_3), "isolated")
    steps = [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    start = TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    return generic(chat(), pre_tokenizer=pre_tokenizers.Sequence(steps), post_processor=start)


def _prepending():
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    return generic(llama(), normalizer=normalizers.Sequence(steps), pre_tokenizer=None)


def _bare_metaspace(base):
    steps = [normalizers.Nmt(), normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " ")]
    normalizer = normalizers.Sequence(steps)
    return generic(base(), normalizer=normalizer, pre_tokenizer=pre_tokenizers.Metaspace())


def _phrase_bpe():
    """Its merges go over spaces, which only a look at the text shows."""
    steps = [
        pre_tokenizers.Split(" b", "merged_with_next"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]
    base = transformers().GPT2Tokenizer(*_bytes("<|endoftext|>", words=False))
    return generic(base, pre_tokenizer=pre_tokenizers.Sequence(steps))


# How each is made, its `model_type`, and what is then changed in its `tokenizer_config.json`.
FAMILIES = {
    "bert-uncased": (bert, "bert", {}),
    "bert-cased": (partial(bert, lowercase=False), "bert", {}),
    "bert-told-to-keep-case": (bert, "bert", {"do_lower_case": False}),
    "bert-told-to-keep-accents": (
        bert,
        "distilbert",
        {"strip_accents": False, "tokenize_chinese_chars": False, "tokenizer_class": ...},
    ),
    "gpt2": (gpt2, "gpt2", {}),
    "roberta": (roberta, "roberta", {}),
    "roberta-told-to-add-a-space": (roberta, "roberta", {"add_prefix_space": True}),
    "modernbert": (_modernbert, "modernbert", {}),
    "t5": (t5, "t5", {}),
    "t5-older": (partial(_bare_metaspace, t5), "t5", {"tokenizer_class": "T5Tokenizer"}),
    "xlm-roberta": (xlm_roberta, "xlm-roberta", {}),
    "unigram-generic": (partial(_bare_metaspace, xlm_roberta), "bert", {}),
    "llama-2": (llama, "llama", {}),
    "llama-2-legacy": (llama, "llama", {"legacy": True}),
    "llama-2-no-prefix": (llama, "llama", {"add_prefix_space": False}),
    "llama-2-older": (_prepending, "llama", {"tokenizer_class": "LlamaTokenizer"}),
    "llama-2-older-generic": (_prepending, "llama", {}),
    "llama-2-phrases": (partial(llama, words=False), "llama", {}),
    "llama-3": (_llama_3, "llama", {}),
    "llama-chat": (chat, "llama", {}),
    "phrase-bpe": (_phrase_bpe, "gpt2", {}),
}


def save_tokenizer(family, folder, added=()):
    make, model_type, changes = FAMILIES[family]
    tokenizer = make()
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained(folder)
    edit(folder / "tokenizer_config.json", **changes)
    edit(folder / "config.json", model_type=model_type)
    return folder


def open_tokenizer(folder):
    def read_file(name):
        return (folder / name).read_bytes() if (folder / name).exists() else None

    return read_tokenizer("start", read_file)
