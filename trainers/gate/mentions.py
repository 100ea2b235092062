"""A bi-encoder's loss at finding each mention's entity among the most mentioned ones."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import logsumexp

from ...schemas.arrow.knowledge_tables import MentionKind
from ...transforms.text.kernels.arrays import Ragged, column, pc
from ...transforms.text.linking.spans import MentionSpans
from ..knowledge.vectors.blink import read_reranker
from ..knowledge.vectors.entity_table import ENTITIES_FILE, EntityTable
from ..loading import load_linker
from .score import GateScore, ScoringContext, first_texts

MAX_CHARACTERS = 1 << 18
MAX_ENTITIES = 100
MIN_MENTIONS = 10
MAX_MENTIONS = 1_000


def retrieval_loss(folder: Path, texts: list[str], context: ScoringContext) -> GateScore | None:
    """The published version's linker says what is mentioned, for every version alike."""
    linker = load_linker(context.published)
    texts = first_texts(texts, MAX_CHARACTERS)
    links = [
        (index, link)
        for index, text in enumerate(texts)
        for link in linker.link(text)
        if link.entity
    ]
    counts = Counter(link.entity for _, link in links)
    ids = [entity for entity, _ in counts.most_common(MAX_ENTITIES)]
    links = [(index, link) for index, link in links if link.entity in ids][:MAX_MENTIONS]
    if len(links) < MIN_MENTIONS or len(ids) < 2:
        return None

    table = EntityTable(folder / ENTITIES_FILE)
    stored_ids = column(table.table, "id")
    rows = np.asarray(pc.index_in(pa.array(ids, stored_ids.type), stored_ids).fill_null(-1))
    entities = np.where(rows >= 0, table.entities[rows], -1)  # A missing entity has a zero vector.
    offsets = np.array([(index, link.char_start, link.char_end) for index, link in links])
    text_indices, char_starts, char_ends = offsets.T
    spans = MentionSpans.unlinked(text_indices, char_starts, char_ends, MentionKind.ALIAS)
    # Every mention has all the entities as its candidates.
    candidates = Ragged(np.arange(len(links) + 1) * len(ids), np.tile(entities, len(links)))

    rerank = read_reranker({path.name: path for path in folder.iterdir()})
    logits = rerank(pa.array(texts), spans, candidates).reshape(len(links), len(ids))
    answers = [ids.index(link.entity) for _, link in links]
    losses = logsumexp(logits, axis=1) - logits[np.arange(len(links)), answers]
    return GateScore(loss=float(np.mean(losses)), chance=math.log(len(ids)))
