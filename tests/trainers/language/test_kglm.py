import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from firms import FIRMS, city_of, firm_recipe, reports
from scipy.special import logsumexp
from streams import take_in

from helpers import build, write_jsonl
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.language.kglm.network import NEW, NONE, RELATED
from textmill.trainers.language.predictor import at_targets

KGLM = {"method": "kglm", "steps": 120, "width": 32, "hidden": 32, "rate": 0.01, "warmup": 10}
TOLD, UNTOLD = FIRMS[:15], FIRMS[15:]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    models = {"graph": {"method": "transe", "dim": 16, "epochs": 50}, "m": KGLM}
    recipe = firm_recipe(tmp_path_factory.mktemp("kglm"), TOLD, **models)
    return recipe, build(recipe)


@pytest.fixture
def model(trained):
    return load(trained[1].models["m"])


def city_given(model, firm, **how):
    return (
        model.generate(f"Note 1, 2. {firm} is based in", max_tokens=12, **how).split(".")[0].strip()
    )


@pytest.mark.parametrize("how", [{}, {"beams": 3}])
def test_it_completes_facts_that_no_text_told(model, how):
    assert [city_given(model, firm, **how) for firm in UNTOLD] == [*map(city_of, UNTOLD)]


def test_an_edited_fact_changes_the_completion(model):
    for firm, city in ((TOLD[0], "Quito"), (UNTOLD[0], "Oslo"), (UNTOLD[0], "Hanoi")):
        assert city_given(model, firm) != city
        model.set_fact(firm, "based_in", city)
        assert city_given(model, firm) == city


@pytest.mark.parametrize(
    ("fact", "message"),
    [
        (("Zortex", "base_in", "Oslo"), "based_in"),
        (("Zortex", "based_in", "Rome"), "'Rome' is not"),
    ],
)
def test_a_fact_about_nothing_known_is_refused(model, fact, message):
    with pytest.raises(TextmillError, match=message):
        model.set_fact(*fact)


def test_no_token_is_helped_by_a_later_mention(model):
    texts = [f"Note 1, 2. Oslo is based in {name}." for name in ("Zorvon", "Zortex")]
    size = len(model.tokens.ids("Note 1, 2. Oslo is based in"))

    first, second = model.log_chances(model.read(texts))

    assert first[:size] == pytest.approx(second[:size], abs=1e-5)


@torch.no_grad()
def test_sampling_estimates_the_sum_over_all_annotations(model):
    """A firm's and a city's mention, which a model that is unsure may take for mere words."""
    network, texts = model.network, model.read(["Zortex is based in Lisbon."])
    network.choices.kind.bias[NONE] += 6
    [(batch, _)] = model.batches(texts)
    states, mentions = at_targets(network.read(batch.layout), batch), batch.layout.mentions
    plain = network.choices.kind(states).log_softmax(1)[:, NONE] + network.softmax.scores(
        states, batch.targets.token
    )
    own, totals = network.options(states, batch, mentions), []
    for annotation in itertools.product((False, True), repeat=2):
        total = plain.sum().item()
        for n in np.flatnonzero(annotation):
            new = own.new[n, 0].exp()
            related = own.reached[n, 0, 0] if n and annotation[0] else new
            total += math.log(own.kinds[n, NEW].exp() * new + own.kinds[n, RELATED].exp() * related)
            total += (own.spelled[n, 0] - plain[mentions.start[n] : mentions.end[n]].sum()).item()
        totals.append(total)
    model.samples = 20_000

    assert model.log_chances(texts)[0].sum() == pytest.approx(logsumexp(totals), abs=0.03)


def test_what_it_writes_from_sums_to_one_and_agrees_with_scoring(model):
    [text], read = model.read(["Note 3, 1. Zortex is based in Lisbon."]), model.reader()

    stepwise = np.array(
        [read(np.zeros(1, int), np.array([[id]]))[0] for id in [model.end, *text.ids[:-1]]]
    )

    assert np.exp(stepwise).sum(axis=1) == pytest.approx(1, abs=1e-4)
    written = stepwise[range(len(stepwise)), text.ids].sum()
    assert written == pytest.approx(model.log_chances([text])[0].sum(), abs=0.5)


def test_it_goes_on_with_new_text_and_a_new_relation(tmp_path):
    recipe = firm_recipe(tmp_path, TOLD, m=KGLM | {"steps": 20}) | {"refresh": {"tolerance": 9}}
    build(recipe)
    recipe["corpus"]["sources"].append(
        str(write_jsonl(tmp_path / "more.jsonl", reports(200, UNTOLD, 1)))
    )
    with Path(recipe["knowledge"]["triples"]).open("a") as file:
        file.write("F1\tallied_with\tF2\n")

    result = take_in(recipe)

    assert (
        result.metrics["m"]["refresh"]["new"]["after"]
        < result.metrics["m"]["refresh"]["new"]["before"]
    )
    assert "allied_with" in load(result.models["m"]).network.knowledge.graph.relations
