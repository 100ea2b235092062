"""`adapt`: its parts against their definitions, and the whole on a small knowledge base."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from firms import CITIES, FIRMS, firm_recipe, reports
from labelled import task_of
from safetensors.torch import load_file, save_file

from checkpoints import open_theirs, save_checkpoint
from helpers import build, manifest, write_jsonl
from networks import config_of
from textmill.flows import refresh
from textmill.flows.engine.runner import Run
from textmill.flows.graph.builder import RunGraph
from textmill.schemas.config.loading import dump_recipe, load_recipe
from textmill.schemas.errors import TextmillError
from textmill.schemas.methods.adaptation import AdaptSettings
from textmill.schemas.workspace.artifacts import Part
from textmill.trainers import load
from textmill.trainers.encoders.adapt import added_words
from textmill.trainers.encoders.adapt.anchor import Anchor
from textmill.trainers.encoders.adapt.mixing import MixedExamples
from textmill.trainers.encoders.adapt.objective import Adaptation
from textmill.trainers.encoders.adapt.rows import Snippet, batch_of, snippets_of
from textmill.trainers.encoders.adapt.sampled_softmax import SampledSoftmax
from textmill.trainers.encoders.adapt.table_names import TableNames
from textmill.trainers.encoders.adapt.task_text import task_texts
from textmill.trainers.encoders.masked_lm import MaskedLM
from textmill.trainers.neural.batches import Layout
from textmill.trainers.neural.examples import LinkedExamples
from textmill.trainers.vectors.model import WordVectors
from textmill.transforms.text.knowledge.base import KnowledgeBase
from textmill.transforms.text.tokenizers.tokenizer import SpecialTokens, TextTokenizer

LENGTH = 64
FRAME = SpecialTokens(cls=1, sep=2, pad=0)


def adapt_recipe(folder, family="bert", **keys):
    save_checkpoint(family, folder / "start")
    model = {"method": "adapt", "init": str(folder / "start"), "length": LENGTH, "batch": 16}
    # The text mentions only half of the table's firms.
    recipe = firm_recipe(folder, FIRMS[::2], adapted=model | keys)
    return recipe | {"tokenizer": {}, "tracking": []}


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapt")
    recipe = adapt_recipe(folder, "roberta", epochs=1, warmup=2)
    recipe["tasks"] = {"topic": task_of(folder, "classify", 40, epochs=1)}
    return recipe, build(recipe)


def tokenizer_of(recipe):
    return TextTokenizer.of(manifest(recipe, "tokenizer").parts[0], False)


def mixed_examples(recipe, texts=(), task_share=0, name_share=1):
    tokenizer = tokenizer_of(recipe)
    parts = (manifest(recipe, stage).parts for stage in ("masks", "shards"))
    passages = LinkedExamples(*parts, "train", tokenizer.frame)
    names = TableNames(KnowledgeBase(manifest(recipe, "entities").parts[0]), tokenizer)
    settings = AdaptSettings(init="start", length=LENGTH, name_share=name_share)
    return MixedExamples(passages, settings, tokenizer, 0, texts, task_share, names)


def snippet(ids, *mentions):
    return Snippet(np.array(ids), np.full(len(ids), -1), list(mentions))


def test_the_model_is_a_plain_encoder_with_the_corpus_words(adapted):
    recipe, result = adapted
    folder = result.models["adapted"]

    model, missing = open_theirs(folder)

    assert not missing and not list(folder.glob("linker*"))
    assert model.config.vocab_size == len(tokenizer_of(recipe))
    mentioned, only_in_table, other = map(tokenizer_of(recipe).ids_mid_text, [*FIRMS[:2], "Qwyx"])
    assert len(mentioned) == len(only_in_table) == 1 < len(other)
    assert load(folder).fill("Zortex is based in [MASK].")
    assert result.models.keys() == {"word-vectors", "adapted", "topic-adapted", "topic-start"}
    assert result.metrics["adapted"]["validation"].keys() == {"mlm", "tags"}
    assert not build(recipe).built


def test_the_steps_follow_the_corpus(adapted):
    recipe, result = adapted

    passages = manifest(recipe, "documents").counters["train"]  # each is shorter than a row

    assert result.metrics["adapted"]["steps"] == passages // 16


def test_steps_or_a_budget_replace_the_default_epochs():
    assert AdaptSettings(init="start").epochs == 3
    assert AdaptSettings(init="start", steps=5).epochs is None
    assert AdaptSettings(init="start", budget="5m").epochs is None


def test_the_rate_follows_the_checkpoints_width_also_in_a_saved_recipe(tmp_path):
    recipe = load_recipe(adapt_recipe(tmp_path))

    saved = load_recipe(yaml.safe_load(dump_recipe(recipe)))

    assert [Run(each).recipe.models["adapted"].rate for each in (recipe, saved)] == [0.128 / 32] * 2


def test_it_needs_only_what_the_recipe_has(tmp_path):
    def inputs(recipe):
        return set(RunGraph(load_recipe(recipe), "adapted").wanted[-1].upstream) - {"init"}

    recipe = adapt_recipe(tmp_path, add_words=0)
    plain = {"documents", "chunks", "tokenizer", "shards", "masks"}

    assert inputs(recipe) == plain | {"entities", "mentions"}
    assert inputs(recipe | {"knowledge": {}}) == plain
    del recipe["models"]["adapted"]["init"]
    with pytest.raises(TextmillError, match="adapt needs a checkpoint"):
        load_recipe(recipe)


def test_an_encoder_of_the_recipes_own_keeps_the_tokenizer_that_it_was_trained_with(tmp_path):
    recipe = adapt_recipe(tmp_path)
    models = {"own": {"method": "roberta"}, "adapted": {"method": "adapt", "init": "own"}}

    adapted = RunGraph(load_recipe(recipe | {"models": models}), "adapted").wanted[-1]

    assert adapted.needs["tokenizer"] is adapted.needs["init"].needs["tokenizer"]


def test_swapped_names_are_the_tables_and_keep_their_type(adapted):
    recipe, _ = adapted
    examples = mixed_examples(recipe)
    names = [*FIRMS, *CITIES]

    layout, targets, _ = examples.batch(range(100))

    mentions = layout.mentions.where(layout.mentions.entity >= 0)
    assert not len(targets.token) and layout.lengths.max() <= LENGTH
    assert set(mentions.entity) == set(range(len(names)))
    for row, start, end, entity in zip(*mentions[:4], strict=True):
        name = examples.tokenizer.spell(layout.ids[row, start:end].tolist()).strip()
        assert name.removesuffix(" Ltd") == names[entity]
        before = examples.tokenizer.spell(layout.ids[row, max(0, start - 2) : start].tolist())
        assert not (before.endswith("based in") and names[entity] in FIRMS)


def test_a_row_does_not_depend_on_its_batch(adapted):
    texts = [np.arange(10, 10 + size) for size in (3, 20, LENGTH - 2)]
    examples = mixed_examples(adapted[0], texts, task_share=0.3, name_share=0.5)

    whole = examples.batch(range(40))

    for row, length in enumerate(whole.layout.lengths):
        alone = examples.batch(range(row, row + 1))
        assert alone.layout.ids[0].tolist() == whole.layout.ids[row, :length].tolist()
        assert (
            alone.targets.token.tolist() == whole.targets.token[whole.targets.row == row].tolist()
        )


def test_unmixed_passages_are_those_of_the_masks(adapted):
    examples = mixed_examples(adapted[0], name_share=0)

    ours, theirs = examples.batch(range(20)), examples.passages.batch(range(20))

    assert np.array_equal(ours.layout.ids, theirs.layout.ids)
    assert np.array_equal(ours.targets[:3], theirs.targets[:3])
    assert np.array_equal(ours.layout.mentions[:4], theirs.layout.mentions[:4])
    assert len(snippets_of(ours)) == 20


def test_the_anchor_reads_each_text_in_the_checkpoints_own_pieces():
    encoder = MaskedLM(config_of(0)).encoder.eval()
    anchor = Anchor(encoder, [[id] for id in range(64)] + [[7, 8, 9]])
    layout = batch_of([[snippet([5, 64]), snippet([64, 6])], [snippet([4])]], FRAME).layout

    def alone(*tokens):
        states = encoder(Layout.of([[id for pieces in tokens for id in pieces]]))[0]
        return [part.mean(dim=0) for part in states.split(list(map(len, tokens)))]

    word = [7, 8, 9]
    states = [*alone([1], [5], word, [2]), *alone([1], word, [6], [2]), *alone([1], [4], [2])]
    is_held = layout.real & (layout.ids != 5)
    held = torch.stack(states)[is_held[layout.real]]

    assert anchor.drift(held, layout, is_held).item() == pytest.approx(0, abs=1e-5)
    assert anchor.drift(-held, layout, is_held).item() == pytest.approx(2 * 10)
    network = Adaptation(config_of(0), np.ones(64), 0, lambda rows: rows, None, anchor)
    batch = batch_of([[snippet([4, 5])]], FRAME)
    assert [network.counts(each)["drift"] for each in (batch, batch.blank())] == [4, 0]


def test_a_checkpoint_without_a_masked_lm_head_is_anchored_also_in_a_refresh(tmp_path):
    recipe = adapt_recipe(tmp_path, steps=4)
    weights = load_file(tmp_path / "start/model.safetensors")
    body = {name: weight for name, weight in weights.items() if not name.startswith("cls.")}
    save_file(body, tmp_path / "start/model.safetensors")

    result = build(recipe)
    recipe["corpus"]["sources"].append(
        str(write_jsonl(tmp_path / "new.jsonl", reports(40, seed=7)))
    )
    refreshed = refresh(recipe, local=True, force=True)

    assert not open_theirs(result.models["adapted"])[1]
    for each in (result, refreshed):
        assert each.metrics["adapted"]["validation"].keys() == {"mlm", "tags", "drift"}
    assert "adapted" in refreshed.built


def test_tags_and_snippets_that_share_a_row():
    network = Adaptation(config_of(0), np.ones(64), 0, lambda rows: rows, np.array([0, 1])).eval()
    first, second = snippet([5, 6, 7, 8], (1, 3, 1), (3, 4, -1)), snippet([9, 9], (0, 1, 0))

    shared = batch_of([[first, second]], FRAME)
    apart = batch_of([[first], [second]], FRAME)

    # [CLS] 5 6 7 [SEP], without the mention that is not linked, and then [CLS] 9 9 [SEP].
    assert network.answers(shared)["tags"].tolist() == [0, 0, 3, 4, 0, 0, 1, 0, 0]
    assert network(shared)["tags"].item() == pytest.approx(network(apart)["tags"].item(), rel=1e-5)
    assert network.counts(shared.blank()) == {"mlm": 0, "tags": 0}


def test_task_text_leaves_out_what_any_task_holds_out(adapted):
    recipe, _ = adapted
    tokenizer = tokenizer_of(recipe)
    labels = manifest(recipe, "labels")
    train, dev = (
        {json.loads(line)["text"] for line in Path(path).read_text().splitlines()}
        for path in (recipe["tasks"]["topic"]["train"], recipe["tasks"]["topic"]["dev"])
    )
    swapped = replace(labels, parts=[Part(files={"dev": labels.parts[0].files["train"]})])

    texts = task_texts([labels], tokenizer, max_tokens=99)

    assert {tokenizer.spell(ids.tolist()).strip() for ids in texts} == train - dev
    assert max(map(len, task_texts([labels], tokenizer, max_tokens=2))) == 2
    assert task_texts([labels, swapped], tokenizer, max_tokens=99) == []


def test_the_sampled_softmax_estimates_the_whole_one():
    torch.manual_seed(0)
    size = 20_000
    counts = 1e5 / np.arange(1, size + 1)
    states, embeddings = torch.randn(8, 4), torch.randn(size, 4) / 4
    bias, answers = torch.tensor(np.log(counts), dtype=torch.float32), np.arange(8) ** 4
    whole = F.cross_entropy(states @ embeddings.T + bias, torch.tensor(answers), reduction="sum")

    softmax = SampledSoftmax(counts, seed=0)
    losses = [softmax.loss(states, answers, embeddings, bias, step).item() for step in range(50)]

    assert np.mean(losses) == pytest.approx(whole.item(), rel=1e-3) and np.std(losses) > 0


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_added_words_get_the_rows_that_a_linear_map_gives(tmp_path, family, monkeypatch):
    recipe = adapt_recipe(tmp_path, family)
    build(recipe, stage="tokenizer")
    tokenizer = tokenizer_of(recipe)
    first_new = len(
        TextTokenizer.open({path.name: path for path in (tmp_path / "start").iterdir()})
    )
    spelled = {tokenizer.spell([id]): id for id in range(len(tokenizer))}
    ids = {text[1:]: id for text, id in spelled.items() if text[0] == " " and text[1:].isalpha()}
    torch.manual_seed(0)
    points = F.normalize(torch.randn(len(tokenizer), 3))
    wanted = points @ torch.linalg.qr(torch.randn(16, 3))[0].T
    vectors = WordVectors(list(ids), points[list(ids.values())].numpy(), lowercase=False)
    start = torch.cat([wanted[:first_new], torch.zeros_like(wanted[first_new:])])
    new = [id for id in ids.values() if id >= first_new]

    monkeypatch.setattr(added_words, "MIN_SHARED_WORDS_PER_DIMENSION", 2)
    mapped = added_words.mapped_embeddings(start, first_new, tokenizer, vectors)
    monkeypatch.setattr(added_words, "MIN_SHARED_WORDS_PER_DIMENSION", 500)
    unmapped = added_words.mapped_embeddings(start, first_new, tokenizer, vectors)

    assert torch.equal(mapped[:first_new], start[:first_new]) and torch.equal(unmapped, start)
    assert len(new) > 10 and F.cosine_similarity(mapped[new], wanted[new]).mean() > 0.95


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_word_that_only_the_table_has_starts_near_its_synonyms(tmp_path, family):
    recipe = adapt_recipe(tmp_path, family)
    table = tmp_path / "acronyms.csv"
    table.write_text("id,name,aliases\n1,Zortex,QZX\n2,Zortex,QZX|based in\n3,Xwq,\n")
    recipe["knowledge"] = {"entities": str(table)}
    build(recipe, stage="tokenizer")
    tokenizer = tokenizer_of(recipe)
    base = KnowledgeBase(manifest(recipe, "entities").parts[0])
    (acronym,), (lonely,), (firm,), (word,) = map(
        tokenizer.ids_mid_text, ["QZX", "Xwq", "Zortex", "based"]
    )
    torch.manual_seed(0)
    start = torch.randn(len(tokenizer), 16)
    centre = start.mean(dim=0)

    is_unknown = np.isin(np.arange(len(tokenizer)), [acronym, lonely])
    rows = added_words.embeddings_from_names(start, is_unknown, tokenizer, base)

    direction = F.normalize((2 * start[firm] + start[word]) / 3 - centre, dim=0)
    assert torch.allclose(F.normalize(rows[acronym] - centre, dim=0), direction, atol=1e-5)
    assert (rows != start).any(dim=1).nonzero().flatten().tolist() == [acronym]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["distilbert", "xlm-roberta", "modernbert"])
def test_it_is_refreshed_and_continued_in_any_family(tmp_path, family):
    recipe = adapt_recipe(tmp_path, family, epochs=1, warmup=2)
    recipe["models"]["again"] = {"method": "roberta", "init": "adapted", "steps": 2, "length": 32}
    first = build(recipe)
    recipe["corpus"]["sources"].append(
        str(write_jsonl(tmp_path / "new.jsonl", reports(99, seed=1)))
    )

    result = refresh(recipe, local=True, force=True)

    assert {"adapted", "again"} <= set(result.built)
    assert json.loads((result.models["adapted"] / "lineage.json").read_text())["parent"] == 1
    sizes = {open_theirs(first.models[name])[0].config.vocab_size for name in ("adapted", "again")}
    assert len(sizes) == 1
