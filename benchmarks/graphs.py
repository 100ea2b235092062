"""Entity vectors beside their peers: TransE and PyKEEN, and `wikipedia2vec` and its package."""

import bz2
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import recipe
from .public_knowledge import read_lines

SPLITS = {"train": "train", "validation": "valid", "test": "test"}
TARGET_MRR, MOST_EPOCHS, MOST_SECONDS = 0.33, 100, 75
PYKEEN_RATE = 0.03  # the best of 0.003, 0.01 and 0.03 after an epoch
DUMP_COPIES = 3


def _files(setting: Setting, graph: str) -> dict[str, Path]:
    return {ours: setting.data / f"knowledge/{graph}/{n}.txt.gz" for ours, n in SPLITS.items()}


def transe(graph: str, keys: dict[str, Any], setting: Setting, clock: Clock) -> str:
    """From the files to saved vectors, with the rankings. Imports are left out on both sides."""
    from textmill.flows import run

    def fields(workspace: str, epochs: dict[str, Any], **files: Path) -> dict[str, Any]:
        triples = [{"path": str(path), "split": split} for split, path in files.items()]
        return {
            "workspace": str(setting.scratch / workspace),
            "seed": setting.seed,
            "knowledge": {"triples": triples},
            "models": {"v": {"method": "transe", **epochs}},
            "compute": {"train": {"threads": setting.threads}},
        }

    files = _files(setting, graph)
    run(fields("warm-up", {"epochs": 1}, train=files["validation"]), local=True)
    with clock.running():
        ranks = run(fields("w", keys, **files), local=True).metrics["v"]["ranking"]
    return ", ".join(
        f"{s} MRR {r['mrr']:.3f}, Hits@10 {r['hits@10']:.3f}" for s, r in ranks.items()
    )


def pykeen(
    setting: Setting, clock: Clock, rate: float = PYKEEN_RATE, most: int = MOST_EPOCHS
) -> str:
    """As CoDEx's authors train it: a softmax over all entities, with reciprocal relations.

    It stops when the validation MRR reaches the target, or time is up. Only training is timed.
    """
    import torch
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import TransE
    from pykeen.training import LCWATrainingLoop
    from pykeen.triples import TriplesFactory

    files = _files(setting, "codex/codex-s")
    rows = {split: np.array([*map(str.split, read_lines(path))]) for split, path in files.items()}
    train = TriplesFactory.from_labeled_triples(rows["train"], create_inverse_triples=True)
    ids = {split: train.map_triples(triples) for split, triples in rows.items()}
    model = TransE(
        triples_factory=train,
        embedding_dim=100,
        scoring_fct_norm=2,
        entity_constrainer=None,
        loss="crossentropy",
        random_seed=setting.seed,
    )
    optimiser = torch.optim.Adam(model.parameters(), rate)
    loop = LCWATrainingLoop(model=model, triples_factory=train, optimizer=optimiser)

    def mrr(split: str) -> float:
        known = {"additional_filter_triples": [*ids.values()], "batch_size": 64, "use_tqdm": False}
        return RankBasedEvaluator().evaluate(model, ids[split], **known).get_metric("mrr")

    for epoch in range(1, most + 1):
        with clock.running():
            loop.train(train, epoch, 32, continue_training=epoch > 1, use_tqdm=False)
        if (found := mrr("validation")) >= TARGET_MRR or clock.seconds > MOST_SECONDS:
            break
    return f"validation MRR {found:.3f} after {epoch} epochs, test MRR {mrr('test'):.3f}"


def _write_dump(setting: Setting) -> None:
    """The English dumps' pages a few times, under new titles: the package keeps one of each."""
    dumps = [bz2.decompress(p.read_bytes()) for p in sorted(setting.data.glob("wiki/enwiki-*"))]
    pages = b"".join(re.findall(rb"(?s)  <page>.*?</page>\n", b"".join(dumps)))
    copies = (pages.replace(b"</title>", b" %d</title>" % n) for n in range(1, DUMP_COPIES))
    text = dumps[0][: dumps[0].index(b"  <page>")] + pages + b"".join(copies) + b"</mediawiki>\n"
    (setting.folder / "pages.xml.bz2").write_bytes(bz2.compress(text))


def _tool(name: str, *arguments: Any) -> None:
    subprocess.run([Path(sys.executable).with_name(name), *map(str, arguments)], check=True)


def wikipedia2vec(setting: Setting, clock: Clock) -> str:
    model = {"method": "wikipedia2vec", "epochs": 5, "rate": 0.025, "sample": 1e-4}
    fields = recipe(setting, [setting.folder / "pages.xml.bz2"], setting.scratch / "w")
    fields |= {"models": {"v": model | {"min_entity_count": 5}}, "words": {"min_count": 10}}
    (path := setting.scratch / "recipe.yaml").write_text(json.dumps(fields))
    with clock.running():
        _tool("textmill", "run", path, "--local")
    stages = json.loads((setting.scratch / "w/workspace.json").read_bytes())["stages"]
    clock.training = stages["v"]["seconds"]
    return _alignment(setting.scratch / "w/models/v/vectors.txt")


def wikipedia2vec_package(setting: Setting, clock: Clock) -> str:
    """The steps of its `train` command, so that the last can be timed apart."""
    db, words, graph, names, out = (setting.scratch / name for name in ("db", "d", "g", "m", "o"))
    pool, training = ("--pool-size", setting.threads), Clock()
    with clock.running():
        _tool("wikipedia2vec", "build-dump-db", setting.folder / "pages.xml.bz2", db, *pool)
        _tool("wikipedia2vec", "build-dictionary", db, words, "--min-word-count", 10, *pool)
        _tool("wikipedia2vec", "build-link-graph", db, words, graph, *pool)
        _tool("wikipedia2vec", "build-mention-db", db, words, names, *pool)
        with training.running():
            more = "--link-graph", graph, "--mention-db", names, *pool
            _tool("wikipedia2vec", "train-embedding", db, words, out, *more)
    clock.training = training.seconds
    _tool(
        "wikipedia2vec", "save-text", out, setting.scratch / "out.txt", "--out-format", "word2vec"
    )
    return _alignment(setting.scratch / "out.txt")


def _alignment(path: Path) -> str:
    """How often an entity whose name is one word has that word among its 10 nearest words."""
    from gensim.models import KeyedVectors

    vectors = KeyedVectors.load_word2vec_format(path)
    words = [key for key in vectors.index_to_key if not key.startswith("ENTITY/")]
    named = [key for key in vectors.index_to_key if key.startswith("ENTITY/")]
    named = [key for key in named if key[7:].lower() in vectors]
    table = np.stack([vectors.get_vector(word, norm=True) for word in words])
    nearest = (np.argsort(-table @ vectors[key])[:10] for key in named)
    hits = [
        key[7:].lower() in {words[n] for n in own} for key, own in zip(named, nearest, strict=True)
    ]
    sizes = f"{len(words):,} words, {len(vectors) - len(words):,} entities"
    return f"{sizes}; {np.mean(hits):.0%} of {len(named):,} are near their own name"


TRANSE = Benchmark(
    "TransE on CoDEx-S",
    lambda _: None,
    {
        "textmill": Contender(partial(transe, "codex/codex-s", {})),
        "textmill, 4 epochs": Contender(partial(transe, "codex/codex-s", {"epochs": 4})),
        "PyKEEN": Contender(pykeen, needs="pykeen"),
    },
)
FB15K = Benchmark(
    "TransE on FB15k-237", lambda _: None, {"textmill": Contender(partial(transe, "fb15k-237", {}))}
)
WIKIPEDIA2VEC = Benchmark(
    "from a dump to vectors of words and entities",
    _write_dump,
    {
        "textmill": Contender(wikipedia2vec),
        "wikipedia2vec": Contender(wikipedia2vec_package, needs="wikipedia2vec"),
    },
)
