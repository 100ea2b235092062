"""Cloze probing (Petroni et al. 2019): does the model put a fact's answer in the blank?"""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ...schemas.errors import TextmillError
from ..encoders.model import Encoder
from .cloze_files import Fact, Relation

AT_ONCE = 256  # questions


def probe_facts(model: Encoder, relations: dict[str, Relation]) -> dict[str, Any]:
    """P@1 of each relation over its templates, and the mean over the relations."""
    control = model.shuffled() if hasattr(model, "shuffled") else None  # pyright: ignore
    scores, left_out = {}, Counter[str]()
    for name, relation in relations.items():
        facts = [fact for fact in relation.facts if relation.templates or fact.template]
        left_out["no_template"] += len(relation.facts) - len(facts)
        if relation.options is None:
            single = {a for a in {f.answer for f in facts} if len(model.ids_amid(a)) == 1}
            left_out["several_tokens"] += sum(fact.answer not in single for fact in facts)
            facts = [fact for fact in facts if fact.answer in single]
        if facts:
            own = relation._replace(facts=facts)
            scores[name] = {"facts": len(facts), "p@1": _precision(model, own)}
            scores[name] |= {"majority": _majority(facts)}
            scores[name] |= {"shuffled": _precision(control, own)} if control else {}
    if not scores:
        raise TextmillError(
            "No fact can be asked: LAMA's answers must be one token of this model, and each "
            "relation needs a template. Triples and BEAR's files may have longer answers."
        )
    keys = [key for key in next(iter(scores.values())) if key != "facts"]
    means = {key: float(np.mean([each[key] for each in scores.values()])) for key in keys}
    total = {"facts": sum(each["facts"] for each in scores.values())}
    total["not_entities"] = sum(not f.is_named for each in relations.values() for f in each.facts)
    return total | means | {"left_out": dict(+left_out), "relations": scores}


def _answers_of(facts: list[Fact]) -> dict[tuple[str, str], set[str]]:
    answers = defaultdict(set)
    for fact in facts:
        answers[fact.subject, fact.subject or fact.template].add(fact.answer)
    return answers


def _majority(facts: list[Fact]) -> float:
    """Of always giving the commonest answer, under the same rules."""
    ranked = [answer for answer, _ in Counter(fact.answer for fact in facts).most_common()]
    answers = _answers_of(facts)

    def is_right(fact: Fact) -> bool:
        others = answers[fact.subject, fact.subject or fact.template] - {fact.answer}
        return next(answer for answer in ranked if answer not in others) == fact.answer

    return float(np.mean([*map(is_right, facts)]))


def _precision(model: Encoder, relation: Relation) -> float:
    """A subject's other true answers are left out of the ranking."""
    answers, right = _answers_of(relation.facts), []
    asked = [(f, own) for f in relation.facts for own in relation.templates or [f.template]]
    for is_spaced in (True, False):
        own = [(f, t) for f, t in asked if t.partition("[Y]")[0].endswith(" ") == is_spaced]
        labels = {*(fact.answer for fact, _ in own), *(relation.options or ())}
        ids = {a: tuple(model.ids_amid(a, is_spaced or relation.options is None)) for a in labels}
        options = sorted({*ids.values()} - {()} if relation.options else model.single_tokens())
        places = {option: place for place, option in enumerate(options)}
        for at in range(0, len(own), AT_ONCE):
            some = own[at : at + AT_ONCE]
            texts = [[side.replace("[X]", f.subject) for side in t.split("[Y]")] for f, t in some]
            for (fact, _), scores in zip(some, model.rank(texts, options), strict=True):
                valid = answers[fact.subject, fact.subject or fact.template]
                others = {ids.get(answer) for answer in valid} - {ids[fact.answer]}
                scores[[places[other] for other in others if other in places]] = -np.inf
                right.append(options[scores.argmax()] == ids[fact.answer])
    return float(np.mean(right))
