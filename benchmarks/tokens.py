"""BPE training and token shards, beside tokenizers, datatrove and gigatoken."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import (
    artifact,
    raw_text,
    recipe,
    repeated_corpus,
    run_command,
    shards_workspace,
    texts,
    tokenizer_json,
    warm_up,
)

SIZE, SPECIAL = 30_000, ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]
COPIES = 4
TOKENIZERS = {
    "textmill": {"size": SIZE},
    "gpt2": {"pretrained": "openai-community/gpt2"},
    "bert": {"pretrained": "google-bert/bert-base-uncased"},
}


def train_textmill(setting: Setting, clock: Clock) -> str:
    from textmill.flows import run

    warm_up(setting, "tokenizer")
    fields = recipe(setting, [raw_text(setting)], setting.scratch, tokenizer={"size": SIZE})
    fields["corpus"]["documents"] = "line"  # as the peers read it
    with clock.running():
        run(fields, local=True, stage="tokenizer")
    return _compression(
        setting, artifact(setting, "tokenizer", "scratch").parts[0].files["tokenizer.json"].path
    )


def train_tokenizers(setting: Setting, clock: Clock) -> str:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer, path = Tokenizer(models.BPE()), str(setting.scratch / "tokenizer.json")
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    with clock.running():
        tokenizer.train([str(raw_text(setting))], trainer)
        tokenizer.save(path)
    return _compression(setting, path)


def train_gigatoken(setting: Setting, clock: Clock) -> str:
    import gigatoken

    source = gigatoken.TextFileSource([raw_text(setting)], separator="\n")
    with clock.running():
        vocabulary, _ = gigatoken.train_bpe(source, SIZE, SPECIAL)
    return f"{len(vocabulary):,} tokens"


def _compression(setting: Setting, path: str) -> str:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    sample = "".join(next(zip(*[texts(setting)] * 50, strict=False)))
    ratio = len(sample.encode()) / len(tokenizer.encode(sample).ids)
    return f"{tokenizer.get_vocab_size():,} tokens, {ratio:.3f} bytes a token"


def _prepare_shards(setting: Setting) -> None:
    """The peers get our tokenizer without its [CLS] and [SEP], which shards do not hold."""
    shards_workspace(setting)
    fields = json.loads(Path(tokenizer_json(setting)).read_bytes()) | {"post_processor": None}
    (setting.folder / "tokenizer.json").write_text(json.dumps(fields))


def encode_textmill(setting: Setting, clock: Clock) -> str:
    from textmill.schemas import Corpus, Words
    from textmill.transforms import CutChunks, EncodeShards, ReadDocuments, Store
    from textmill.transforms.engine.pool import Pool

    warm_up(setting, "shards")
    tokenizer, store = artifact(setting, "tokenizer").parts, Store(setting.scratch)
    corpus = Corpus(sources=setting.corpus, validation=0, dedup="none")
    with clock.running():
        documents = Pool(setting.threads).run(ReadDocuments(corpus, store))
        chunks = Pool(setting.threads).run(CutChunks(store), documents)
        shards = Pool(setting.threads).run(EncodeShards(Words(), store), chunks, tokenizer)
    return _digest(row.values for shard in shards for row in shard.table("shard")["tokens"])


def encode_datatrove(setting: Setting, clock: Clock) -> str:
    """One task whose tokenizer has all the threads. Two tasks, or smaller batches, are slower."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    (listed := setting.scratch / "paths.txt").write_text("\n".join(p.name for p in setting.corpus))
    out, tokenizer = setting.scratch / "out", str(setting.folder / "tokenizer.json")
    steps = [
        JsonlReader(str(setting.corpus[0].parent), paths_file=str(listed)),
        DocumentTokenizer(str(out), tokenizer, shuffle_documents=False),
    ]
    with clock.running():
        LocalPipelineExecutor(steps, logging_dir=str(setting.scratch / "logs")).run()
    ids = np.fromfile(next(out.glob("*.ds")), "<u2")
    ends = np.fromfile(next(out.glob("*.index")), "<i8")
    return _digest(np.split(ids, ends[:-1]))


def encode_gigatoken(setting: Setting, clock: Clock) -> str:
    import awkward  # noqa: F401
    import gigatoken

    tokenizer = gigatoken.Tokenizer(setting.folder / "tokenizer.json")
    with clock.running():
        ids, sizes = _write_gigatoken_ids(tokenizer, setting.corpus, setting.scratch)
    return _digest(np.split(ids, np.cumsum(sizes)[:-1]))


def _write_gigatoken_ids(
    tokenizer: Any, sources: list[Path], folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    import awkward
    import gigatoken

    rows = tokenizer.encode_files(gigatoken.JsonlFileSource(sources))
    ids, sizes = awkward.flatten(rows).to_numpy(), awkward.num(rows).to_numpy()
    ids.tofile(folder / "ids")
    return ids, sizes


def gpt2_textmill(setting: Setting, clock: Clock) -> str:
    sources = repeated_corpus(setting, COPIES)
    fields = recipe(setting, sources, setting.scratch / "w", tokenizer=TOKENIZERS["gpt2"])
    run_command(setting, clock, fields, "--local", "--stage", "shards")
    shards = artifact(setting, "shards", "scratch/w").parts
    return _digest(row.values for shard in shards for row in shard.table("shard")["tokens"])


def gpt2_gigatoken(setting: Setting, clock: Clock) -> str:
    sources = repeated_corpus(setting, COPIES)
    path = artifact(setting, "tokenizer", "gpt2").parts[0].files["tokenizer.json"].path
    with clock.running():
        import gigatoken

        ids, sizes = _write_gigatoken_ids(gigatoken.Tokenizer(path), sources, setting.scratch)
    return _digest(np.split(ids, np.cumsum(sizes)[:-1]))


def _prepare_tokenizers(setting: Setting) -> None:
    from textmill.flows import run

    for name, tokenizer in TOKENIZERS.items():
        fields = recipe(setting, setting.corpus, setting.folder / name, tokenizer=tokenizer)
        run(fields, local=True, stage="tokenizer")


def encode_stage(name: str, setting: Setting, clock: Clock) -> None:
    from textmill.schemas import Words
    from textmill.transforms import EncodeShards, Store
    from textmill.transforms.engine.pool import Pool

    warm_up(setting, "shards", tokenizer=TOKENIZERS[name])
    inputs = [artifact(setting, stage, name).parts for stage in ("chunks", "tokenizer")]
    with clock.running():
        Pool(setting.threads).run(EncodeShards(Words(), Store(setting.scratch)), *inputs)


def _digest(documents: Iterable[np.ndarray]) -> str:
    digest, count = xxhash.xxh3_64(), 0
    for ids in documents:
        digest.update(np.asarray(ids, np.uint32).tobytes() + b"\xff" * 4)
        count += len(ids)
    return f"{count:,} ids with hash {digest.hexdigest()}"


BPE = Benchmark(
    "raw text to a byte-level BPE vocabulary of 30,000",
    raw_text,
    {
        "textmill": Contender(train_textmill),
        "tokenizers": Contender(train_tokenizers),
        "gigatoken": Contender(train_gigatoken, needs="gigatoken"),
    },
)
SHARDS = Benchmark(
    "gzipped JSON lines to token ids on disk, with one tokenizer",
    _prepare_shards,
    {
        "textmill": Contender(encode_textmill),
        "datatrove": Contender(encode_datatrove, needs="datatrove"),
        "gigatoken": Contender(encode_gigatoken, needs="gigatoken"),
    },
)
GPT2_SHARDS = Benchmark(
    f"{COPIES} x the corpus to GPT-2's token ids on disk, with start-up",
    _prepare_tokenizers,
    {
        "textmill": Contender(gpt2_textmill),
        "gigatoken": Contender(gpt2_gigatoken, needs="gigatoken"),
    },
)
CHECKPOINT_SHARDS = Benchmark(
    "the `shards` stage, with our tokenizer and with those of checkpoints",
    _prepare_tokenizers,
    {name: Contender(partial(encode_stage, name)) for name in TOKENIZERS},
)
