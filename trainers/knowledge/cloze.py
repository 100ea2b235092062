"""Cloze probing (Petroni et al. 2019): does the model put a fact's answer in the blank?"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...schemas.errors import TextmillError
from ..encoders.model import Encoder
from .cloze_files import Fact, ProbedRelation
from .model import LinkedEncoder

QUESTION_BATCH = 256

Question = tuple[Fact, str]  # a fact, and the template by which it is asked
# The true answers for each subject or, for facts without one, for each sentence.
TrueAnswers = dict[tuple[str, str], set[str]]


def probe_facts(model: Encoder, relations: dict[str, ProbedRelation]) -> dict[str, Any]:
    """Returns each relation's P@1 over its templates, and the mean over the relations."""
    control = model.shuffled() if isinstance(model, LinkedEncoder) else None
    scores: dict[str, dict[str, float]] = {}
    left_out = Counter[str]()
    for name, relation in relations.items():
        facts = _askable_facts(model, relation, left_out)
        if not facts:
            continue
        askable = relation._replace(facts=facts)
        scores[name] = {
            "facts": len(facts),
            "p@1": _precision_at_1(model, askable),
            "majority": _majority_baseline(facts),
        }
        if control:
            scores[name]["shuffled"] = _precision_at_1(control, askable)
    if not scores:
        raise TextmillError(
            "No fact can be asked: LAMA's answers must be one token of this model, and each "
            "relation needs a template. Triples and BEAR's files may have longer answers."
        )

    metrics = [key for key in next(iter(scores.values())) if key != "facts"]
    all_facts = (fact for relation in relations.values() for fact in relation.facts)
    return {
        "facts": sum(score["facts"] for score in scores.values()),
        "not_entities": sum(not fact.has_known_ends for fact in all_facts),
        **{key: float(np.mean([score[key] for score in scores.values()])) for key in metrics},
        "left_out": {reason: count for reason, count in left_out.items() if count},
        "relations": scores,
    }


def _askable_facts(model: Encoder, relation: ProbedRelation, left_out: Counter[str]) -> list[Fact]:
    """Counts the other facts in `left_out`, by reason."""
    facts = [fact for fact in relation.facts if relation.templates or fact.template]
    left_out["no_template"] += len(relation.facts) - len(facts)
    if relation.options is not None:
        return facts
    answers = {fact.answer for fact in facts}
    single_tokens = {answer for answer in answers if len(model.ids_mid_text(answer)) == 1}
    askable = [fact for fact in facts if fact.answer in single_tokens]
    left_out["several_tokens"] += len(facts) - len(askable)
    return askable


def _question_key(fact: Fact) -> tuple[str, str]:
    return fact.subject, fact.subject or fact.template


def _true_answers(facts: list[Fact]) -> TrueAnswers:
    answers = defaultdict(set)
    for fact in facts:
        answers[_question_key(fact)].add(fact.answer)
    return answers


def _majority_baseline(facts: list[Fact]) -> float:
    """Returns the P@1 of always giving the commonest answer, under the same rules."""
    ranked = [answer for answer, _ in Counter(fact.answer for fact in facts).most_common()]
    true_answers = _true_answers(facts)

    def is_right(fact: Fact) -> bool:
        other_answers = true_answers[_question_key(fact)] - {fact.answer}
        return next(answer for answer in ranked if answer not in other_answers) == fact.answer

    return float(np.mean([is_right(fact) for fact in facts]))


def _precision_at_1(model: Encoder, relation: ProbedRelation) -> float:
    true_answers = _true_answers(relation.facts)
    # An answer has other tokens where no space comes before it.
    questions: dict[bool, list[Question]] = {True: [], False: []}
    for fact in relation.facts:
        for template in relation.templates or [fact.template]:
            is_spaced = template.partition("[Y]")[0].endswith(" ")
            questions[is_spaced].append((fact, template))
    outcomes = []
    for is_spaced, group in questions.items():
        outcomes += _ask(model, group, relation.options, true_answers, is_spaced)
    return float(np.mean(outcomes))


def _ask(
    model: Encoder,
    questions: list[Question],
    options: list[str] | None,
    true_answers: TrueAnswers,
    is_spaced: bool,
) -> Iterator[bool]:
    """Yields whether each answer ranks first, once the subject's other true ones are left out."""
    labels = {fact.answer for fact, _ in questions} | set(options or ())
    ids = {
        label: tuple(model.ids_mid_text(label, is_spaced or options is None)) for label in labels
    }
    candidates = sorted(set(ids.values()) - {()} if options else model.single_tokens())
    columns = {candidate: column for column, candidate in enumerate(candidates)}
    for start in range(0, len(questions), QUESTION_BATCH):
        batch = questions[start : start + QUESTION_BATCH]
        texts = [
            [side.replace("[X]", fact.subject) for side in template.split("[Y]")]
            for fact, template in batch
        ]
        for (fact, _), scores in zip(batch, model.rank(texts, candidates), strict=True):
            expected = ids[fact.answer]
            others = {ids.get(answer) for answer in true_answers[_question_key(fact)]} - {expected}
            scores[[columns[other] for other in others if other in columns]] = -np.inf
            yield candidates[scores.argmax()] == expected
