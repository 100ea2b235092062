"""scispaCy's abbreviation detector and candidate generator on given spans, for `terminology`."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import scispacy.abbreviation  # noqa: F401 - registers the detector
import spacy
from scispacy.candidate_generation import CandidateGenerator, create_tfidf_ann_index
from scispacy.linking_utils import KnowledgeBase


def main(concepts: str, examples: str) -> None:
    base = KnowledgeBase(concepts)
    for concept in base.cui_to_entity.values():
        base.alias_to_cuis.setdefault(concept.canonical_name, set()).add(concept.concept_id)
    with TemporaryDirectory() as folder:
        aliases, vectorizer, index = create_tfidf_ann_index(folder, base)
    generate = CandidateGenerator(index, vectorizer, aliases, base)
    pipeline = spacy.blank("en")
    pipeline.add_pipe("abbreviation_detector")

    right = []
    started = time.perf_counter()
    for example in map(json.loads, Path(examples).read_text("utf-8").splitlines()):
        text = example["text"]
        long_forms = {
            str(short): str(short._.long_form) for short in pipeline(text)._.abbreviations
        }
        names = [text[start:end] for start, end, _ in example["links"]]
        lists = generate([long_forms.get(name, name) for name in names], 30)
        for candidates, (*_, ids) in zip(lists, example["links"], strict=True):
            best = max(candidates, key=lambda candidate: max(candidate.similarities), default=None)
            right.append(best is not None and best.concept_id in ids)
    print(json.dumps([sum(right) / len(right), len(right) / (time.perf_counter() - started)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
