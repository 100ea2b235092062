"""A bi-encoder's loss at finding each mention's entity among the most mentioned ones."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import logsumexp

from ...schemas.arrow.knowledge_tables import Mention
from ...transforms.text.kernels.arrays import Ragged, column, pc
from ...transforms.text.linking.spans import Spans
from ..knowledge.vectors.blink import read_reranker
from ..knowledge.vectors.entity_table import FILE, EntityTable
from ..loading import load_linker
from .score import GateScore, ScoringContext, first_texts

MOST_CHARACTERS, MOST_ENTITIES = 1 << 18, 100
FEWEST_MENTIONS, MOST_MENTIONS = 10, 1_000


def retrieval_loss(folder: Path, texts: list[str], context: ScoringContext) -> GateScore | None:
    """The published version's linker says what is mentioned, for every version alike."""
    linker, texts = load_linker(context.published), first_texts(texts, MOST_CHARACTERS)
    links = [(n, link) for n, text in enumerate(texts) for link in linker.link(text) if link.entity]
    counts = Counter(link.entity for _, link in links)
    ids = [id for id, _ in counts.most_common(MOST_ENTITIES)]
    links = [(number, link) for number, link in links if link.entity in ids][:MOST_MENTIONS]
    if len(links) < FEWEST_MENTIONS or len(ids) < 2:
        return None

    table = EntityTable(folder / FILE)
    known = column(table.table, "id")
    rows = np.asarray(pc.index_in(pa.array(ids, known.type), known).fill_null(-1))
    entities = np.where(rows >= 0, table.entities[rows], -1)  # one that it lacks has zeros
    places = np.array([(number, link.char_start, link.char_end) for number, link in links])
    spans = Spans.unlinked(places[:, 0], places[:, 1], places[:, 2], Mention.ALIAS)
    candidates = Ragged(np.arange(len(links) + 1) * len(ids), np.tile(entities, len(links)))
    rerank = read_reranker({path.name: path for path in folder.iterdir()})
    logits = rerank(pa.array(texts), spans, candidates).reshape(len(links), len(ids))
    true = logits[np.arange(len(links)), [ids.index(link.entity) for _, link in links]]
    return GateScore(float(np.mean(logsumexp(logits, axis=1) - true)), chance=math.log(len(ids)))
