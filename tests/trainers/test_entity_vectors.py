import random
from string import ascii_lowercase

import numpy as np
import pytest
import torch
from firms import CITIES, FIRMS, firm_recipe, product_of

from helpers import build, rows, write_jsonl
from textmill.flows.cli.adhoc_recipes import train_one
from textmill.schemas.methods.knowledge import TransESettings
from textmill.trainers import load
from textmill.trainers.knowledge.vectors.link_prediction import rank_triples
from textmill.trainers.knowledge.vectors.transe_model import TransE, margin_loss, softmax_loss


def test_ranks_are_filtered_and_ties_get_their_mean():
    asked = np.array([[0, 0, 1]])
    known = np.array([[0, 0, 1], [0, 0, 2]])

    def constant(entities, *_):
        return np.zeros((len(entities), 5))

    # The tail ties with 3 others once entity 2 is left out, and the head with 4.
    assert rank_triples(constant, asked, known, 5)["mrr"] == pytest.approx((1 / 2.5 + 1 / 3) / 2)


@pytest.mark.parametrize("loss", ["softmax", "margin"])
@pytest.mark.slow
def test_transe_finds_the_steps_of_a_grid(tmp_path, loss):
    cells = [(x, y) for x in range(8) for y in range(8)]
    steps = {"east": (1, 0), "north": (0, 1), "across": (1, 1)}
    triples = [
        f"{x},{y}\t{name}\t{x + a},{y + b}\n"
        for x, y in cells
        for name, (a, b) in steps.items()
        if (x + a, y + b) in cells
    ]
    (tmp_path / "train.tsv").write_text("".join(t for n, t in enumerate(triples) if n % 10 != 5))
    (tmp_path / "test.tsv").write_text("".join(triples[5::10]))
    files = [str(tmp_path / "train.tsv"), {"path": str(tmp_path / "test.tsv"), "split": "test"}]
    models = {"v": {"method": "transe", "loss": loss, "dim": 8, "margin": 0.3}}

    result = build(
        {"workspace": str(tmp_path / "w"), "knowledge": {"triples": files}, "models": models}
    )

    assert result.metrics["v"]["ranking"]["test"]["hits@10"] > 0.8  # chance has 10 in 64


@pytest.mark.parametrize("loss", ["softmax", "margin"])
def test_transes_gradients_are_those_of_its_loss(loss):
    torch.manual_seed(0)
    tensors = [torch.randn(5, 3, requires_grad=True) for _ in range(3)]
    queries, answers, negatives = tensors
    to_answers = (queries - answers).norm(dim=1)
    to_negatives = torch.cdist(queries, negatives)
    false_negatives = torch.tensor([1]), torch.tensor([3])
    if loss == "margin":
        expected = (0.5 + to_answers - to_negatives.diag()).relu()
        result = margin_loss(*(tensor.detach() for tensor in tensors), 0.5)
    else:
        to_negatives = to_negatives.index_put(false_negatives, torch.tensor(1e9))
        logits = -torch.cat([to_answers[:, None], to_negatives], dim=1)
        expected = -logits.log_softmax(dim=1)[:, 0]
        result = softmax_loss(*(tensor.detach() for tensor in tensors), false_negatives)

    gradients = torch.autograd.grad(expected.sum(), tensors)
    for ours, theirs in zip(result, [expected[:, None], *gradients], strict=True):
        assert torch.allclose(ours, theirs, atol=1e-5)


def test_a_symmetric_relation_shrinks_towards_no_step():
    torch.manual_seed(0)
    model = TransE(20, 1, TransESettings(dim=8), torch.device("cpu"))
    pairs = torch.tensor([[n, 0, n ^ 1] for n in range(20)])
    for _ in range(300):
        model.step(pairs, 0.1)

    assert model.relations.values.norm() < 0.05 * model.entities.values.norm(dim=1).mean()


def test_a_file_of_triples_is_enough(tmp_path):
    firm_recipe(tmp_path)
    result = train_one("transe", [str(tmp_path / "triples.tsv"), "epochs=100"], str(tmp_path / "w"))

    nearest = {name for name, _ in load(result.models["transe"]).neighbors("F0", 4)}

    assert nearest == {f"ENTITY/{id}" for id in ("F5", "F10", "F15", "C0")}


@pytest.mark.slow
def test_without_triples_the_vectors_come_from_descriptions_and_say_so(tmp_path):
    recipe = firm_recipe(tmp_path, v={"method": "transe", "dim": 300})
    del recipe["knowledge"]["triples"]
    result = build(recipe)
    vectors = load(result.models["v"])

    assert "no triples" in result.metrics["v"]["notes"][0]
    assert {product_of(name[7:]) for name, _ in vectors.neighbors("Zortex", 4)} == {"kettles"}
    assert (vectors["F0"] == vectors["zortex"]).all()


@pytest.mark.slow
def test_wikipedia2vec_aligns_words_and_entities_only_through_anchors(tmp_path):
    def aligned(anchors):
        model = {"method": "wikipedia2vec", "dim": 24, "anchors": anchors, "sample": 0, "window": 2}
        recipe = firm_recipe(tmp_path, v=model)
        vectors = load(build(recipe).models["v"])
        assert rows(recipe, "anchors")[0].keys() == {"entity", "before", "after"}
        firms = np.stack([vectors[firm] for firm in FIRMS])
        words = np.stack([vectors[firm.lower()] for firm in FIRMS])
        firms, words = (x - x.mean(axis=0) for x in (firms, words))
        nearest = (firms @ (words / np.linalg.norm(words, axis=1)[:, None]).T).argmax(axis=1)
        return np.mean(
            [product_of(FIRMS[a]) == product_of(b) for a, b in zip(nearest, FIRMS, strict=True)]
        )

    assert aligned(True) > 0.9
    assert aligned(False) < 0.6


@pytest.mark.slow
def test_blink_reranks_by_description_and_finds_an_entity_that_the_text_never_names(tmp_path):
    """Each name is of a firm in every city, so a linker blind to context is right once in five.

    The names differ in length, or the model would learn the city's position instead.
    """
    draw = random.Random(0)
    names = [
        "".join(draw.choices(ascii_lowercase, k=draw.randint(3, 8))).title() for _ in range(50)
    ]
    firms = {f"{name}-{city}": (name, city) for name in names for city in CITIES}
    entities = [f"{id},{name},in {city}" for id, (name, city) in firms.items()]
    texts = {id: f"{name} is based in {city}." for id, (name, city) in firms.items()}
    seen, unseen = list(firms)[:200], list(firms)[200:]
    recipe = firm_recipe(tmp_path, b={"method": "blink", "steps": 800, "length": 24, "warmup": 30})
    write_jsonl(tmp_path / "text.jsonl", map(texts.get, seen))
    (tmp_path / "entities.csv").write_text("\n".join(["id,name,description", *entities]))
    recipe["knowledge"] = {
        "entities": recipe["knowledge"]["entities"],
        "rerank": "b",
        "min_confidence": 0,
    }
    asked = write_jsonl(tmp_path / "asked.jsonl", map(texts.get, unseen))
    recipe["corpus"] |= {"test": [str(asked)], "validation": 0}
    recipe["tokenizer"] = {"size": 300}

    model = load(build(recipe).models["b"])

    by_stage = [row["entity"] for row in rows(recipe, "mentions") if row["text"] in names[40:]]
    assert by_stage == [model.linker.link(texts[id])[0].entity for id in unseen]
    assert np.mean([found == id for found, id in zip(by_stage, unseen, strict=True)]) >= 0.8
