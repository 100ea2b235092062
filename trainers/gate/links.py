"""A trained linker's error at finding the entity of an alias's link from its span alone."""

from pathlib import Path

from ...transforms.text.linking.linker import Linker
from ..knowledge.bundling import bundled_part
from ..loading import load_linker
from .score import GateScore, ScoringContext, first_texts

MAX_CHARACTERS = 1 << 18
MIN_LINKS = 10


def linking_error(folder: Path, texts: list[str], context: ScoringContext) -> GateScore | None:
    """Each version is judged by its own table, so that a changed table is no error."""
    texts = first_texts(texts, MAX_CHARACTERS)
    matcher = Linker(bundled_part({path.name: path for path in folder.iterdir()}))
    links = [[link for link in found if link.entity] for found in matcher.link_all(texts)]
    expected = [link.entity for found in links for link in found]
    if len(expected) < MIN_LINKS:
        return None
    ranked = load_linker(folder).link_all(texts, [[link[:2] for link in found] for found in links])
    firsts = [next(iter(link.candidates), None) for found in ranked for link in found]
    error = sum(first != entity for first, entity in zip(firsts, expected, strict=True)) / len(
        firsts
    )
    noise = (max(error, 1 / len(firsts)) / len(firsts)) ** 0.5
    return GateScore(loss=error, chance=0.5, noise=noise)
