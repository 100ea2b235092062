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
from textmill.trainers.language.kglm import entity_softmax, network
from textmill.trainers.language.kglm.network import NEW, NO_MENTION, RELATED
from textmill.trainers.language.predictor import at_targets

pytestmark = pytest.mark.slow  # these need a model that has converged

KGLM = {"method": "kglm", "steps": 120, "width": 32, "hidden": 32, "rate": 0.01, "warmup": 10}
TOLD = FIRMS[:15]  # the firms that the training text mentions
UNTOLD = FIRMS[15:]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    models = {"graph": {"method": "transe", "dim": 16, "epochs": 50}, "m": KGLM}
    recipe = firm_recipe(tmp_path_factory.mktemp("kglm"), TOLD, **models)
    return recipe, build(recipe)


@pytest.fixture
def model(trained):
    return load(trained[1].models["m"])


def city_given(model, firm, **options):
    completion = model.generate(f"Note 1, 2. {firm} is based in", max_tokens=12, **options)
    return completion.split(".")[0].strip()


@pytest.mark.parametrize("options", [{}, {"beams": 3}])
def test_it_completes_facts_that_no_text_told(model, options):
    assert [city_given(model, firm, **options) for firm in UNTOLD] == list(map(city_of, UNTOLD))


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

    first, second = model.token_log_probs(model.tokenize(texts))

    assert first[:size] == pytest.approx(second[:size], abs=1e-5)


@torch.no_grad()
def test_sampling_estimates_the_sum_over_all_annotations(model):
    """A firm's and a city's mention, which a model that is unsure may take for mere words."""
    network = model.network
    texts = model.tokenize(["Zortex is based in Lisbon."])
    network.choices.kind.bias[NO_MENTION] += 6
    [(batch, _)] = model.batches(texts)
    mentions = batch.layout.mentions
    states = at_targets(network.read(batch.layout), batch)
    plain = network.type_log_probs(states)[:, NO_MENTION]
    plain = plain + network.softmax.scores(states, batch.targets.token)
    scores = network.score_mentions(states, batch, mentions)
    types = scores.type_log_probs.exp()
    totals = []
    for annotation in itertools.product((False, True), repeat=2):
        total = plain.sum().item()
        for n in np.flatnonzero(annotation):
            new = scores.new_log_probs[n, 0].exp()
            related = scores.edge_probabilities[n, 0, 0] if n and annotation[0] else new
            total += math.log(types[n, NEW] * new + types[n, RELATED] * related)
            as_plain_words = plain[mentions.start[n] : mentions.end[n]].sum()
            total += (scores.text_log_probs[n, 0] - as_plain_words).item()
        totals.append(total)
    model.samples = 20_000

    assert model.token_log_probs(texts)[0].sum() == pytest.approx(logsumexp(totals), abs=0.03)


def test_the_decoding_distribution_sums_to_one_and_agrees_with_scoring(model):
    [text] = model.tokenize(["Note 3, 1. Zortex is based in Lisbon."])
    step = model.start_decoding()

    stepwise = np.array(
        [step(np.zeros(1, int), np.array([[id]]))[0] for id in [model.end, *text.ids[:-1]]]
    )

    assert np.exp(stepwise).sum(axis=1) == pytest.approx(1, abs=1e-4)
    decoded = stepwise[range(len(stepwise)), text.ids].sum()
    assert decoded == pytest.approx(model.token_log_probs([text])[0].sum(), abs=0.5)


def test_a_refresh_takes_in_new_text_and_a_new_relation(tmp_path):
    recipe = firm_recipe(tmp_path, TOLD, m=KGLM | {"steps": 20}) | {"refresh": {"tolerance": 9}}
    build(recipe)
    recipe["corpus"]["sources"].append(
        str(write_jsonl(tmp_path / "more.jsonl", reports(200, UNTOLD, 1)))
    )
    with Path(recipe["knowledge"]["triples"]).open("a") as file:
        file.write("F1\tallied_with\tF2\n")

    result = take_in(recipe)

    on_new_text = result.metrics["m"]["refresh"]["new"]
    assert on_new_text["after"] < on_new_text["before"]
    assert "allied_with" in load(result.models["m"]).network.knowledge.graph.relations


def test_a_sampled_softmax_over_the_entities_learns_as_well(trained, tmp_path, monkeypatch):
    for module in (entity_softmax, network):
        monkeypatch.setattr(module, "BLOCK_ENTITIES", 12)
    recipe, whole = trained

    sampled = build(recipe | {"workspace": str(tmp_path / "workspace")})

    texts = [f"Note 1, 2. {firm} is based in {city_of(firm)}." for firm in TOLD]
    ours, theirs = (load(result.models["m"]).perplexity(texts) for result in (sampled, whole))
    assert ours != theirs and ours == pytest.approx(theirs, rel=0.1)
