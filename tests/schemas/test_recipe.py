import pytest
import yaml

from helpers import ROOT
from textmill.schemas import Recipe, TextmillError
from textmill.schemas.config.loading import dump_recipe, load_recipe

MINIMAL = {"workspace": "w", "corpus": {"sources": ["a.txt"]}, "models": {"m": {"method": "glove"}}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("modles={}", "unknown key 'modles'. Did you mean 'models'?"),
        ("models.m.dimm=3", "models.m: unknown key 'dimm'. Did you mean 'dim'?"),
        ("compute.train.worker=2", "compute.train: unknown key 'worker'. Did you mean 'workers'?"),
        ("corpus.sources=[{pth: a}]", "corpus.sources.0: unknown key 'pth'. Did you mean 'path'?"),
        ("models.m.method=glov", "unknown method 'glov'. Did you mean 'glove'?"),
        ("models.other.dim=3", "models.other: a model needs a method"),
        ("models.m.dim=0", "models.m.dim: should be greater than or equal to 1, not 0."),
        ("models.m.rate=.nan", "models.m.rate: should be a finite number"),
        ("models={../up: {method: glove}}", "'../up' cannot name a model"),
        ("models.words.method=glove", "'words' names a stage"),
        ("models.M.method=glove", "differ only in case"),
        ("corpus.validation=1.5", "1.5 is no share"),
        ("corpus.validation=5%", "expected a share such as 0.05"),
        ("seed=2024-13-45", "seed: should be a valid integer"),
        ("corpus.test=0.995", "leave nothing to train on"),
        ("corpus.encoding=klingon", "'klingon' is no text encoding"),
        ("words.split=whitspace", "Did you mean 'whitespace'?"),
        ("words.split=(", "is no regular expression"),
        ("workspace=ftp://host/x", "only s3:// and gs:// URLs"),
        ("workspace=s3://key:secret@bucket/x", "holds credentials"),
        ("workspace=s3://", "names no bucket"),
        ("compute.ray=ray://head:10001", "Ray Client"),
        ("compute.ray=head", "HOST:PORT"),
        ("compute.beam=[--job_endpoint=x]", "must name a runner"),
        ("workspace=${NO_SUCH_VARIABLE}/x", "NO_SUCH_VARIABLE is not set"),
        ("seed", "Write KEY=VALUE"),
        ("workspace.deep=1", "workspace has no keys"),
    ],
)
def test_a_mistake_is_named_with_its_key(override, message):
    with pytest.raises(TextmillError) as raised:
        load_recipe(MINIMAL, [override])
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workspace: a\nworkspace: b\n", "line 2: not valid YAML: the key 'workspace' appears"),
        ("corpus:\n\tsources: a\n", "line 2: not valid YAML: it has a tab"),
        ("seed: 2024-13-45", "looks like a date"),
        ("", "needs the keys workspace"),
        ("workspace: a\n", "corpus: this key is required"),
    ],
)
def test_a_broken_file_is_named(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(TextmillError, match=f"r.yaml.*{message}"):
        load_recipe(tmp_path / "r.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_start_at_the_recipes_folder(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("TESTS", "/sets")
    fields = MINIMAL | {"evaluation": {"similarity": "${TESTS}/ws.tsv"}}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(fields), encoding)

    recipe = load_recipe(tmp_path / "r.yaml", ["corpus.validation=[dev.txt]"])

    assert recipe.workspace == str(tmp_path / "w")
    assert recipe.corpus.sources[0].path == str(tmp_path / "a.txt")
    assert recipe.corpus.validation == [str(tmp_path / "dev.txt")]
    assert recipe.evaluation.similarity == ["/sets/ws.tsv"]


def test_a_recipe_that_was_pasted_from_a_page_reads_as_a_typed_one(tmp_path):
    typed = "workspace: w\ncorpus:\n  sources:\n    - a_b.txt\n"
    pasted = f"```yaml\n{typed}```\n".replace(" ", "\xa0").replace("\n", "\r\n")
    for name, text in ("a.yaml", typed), ("b.yaml", pasted):
        (tmp_path / name).write_bytes(text.replace("_", "\xa0").encode("utf-8-sig"))

    recipe = load_recipe(tmp_path / "b.yaml")

    assert recipe == load_recipe(tmp_path / "a.yaml")
    assert recipe.corpus.sources[0].path.endswith("a\xa0b.txt")


@pytest.mark.parametrize(("given", "mark"), [("#", "#"), ("%", "%"), ("true", "#"), ("no", False)])
def test_a_comments_mark_needs_no_quotes_in_an_override(given, mark):
    assert load_recipe(MINIMAL, [f"corpus.comments={given}"]).corpus.comments == mark


def test_an_override_changes_one_key_even_through_an_anchor():
    shared = {"method": "glove", "dim": 7}
    recipe = load_recipe(MINIMAL | {"models": {"a": shared, "b": shared}}, ["models.a.rate=1e-3"])

    assert (recipe.models["a"].rate, recipe.models["a"].dim) == (0.001, 7)
    assert recipe.models["b"].rate == 0.05


@pytest.mark.parametrize("size", ["base", "Base"])
def test_size_sets_the_defaults_that_are_not_given(size):
    override = f"models.m={{method: spanbert, size: {size}, batch: 7}}"
    base = load_recipe(MINIMAL, [override]).models["m"]

    assert (base.length, base.dropout, base.batch) == (512, 0.1, 7)


def test_a_saved_recipe_loads_to_the_same_settings():
    overrides = ["corpus.sources=[a, {path: b, encoding: cp1252}]", "models.e.method=spanbert"]
    recipe = load_recipe(Recipe(**MINIMAL), overrides)

    assert load_recipe(yaml.safe_load(dump_recipe(recipe))).model_dump() == recipe.model_dump()


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda p: p.name)
def test_shipped_recipes_load(path, monkeypatch):
    for name, value in dict(TEXTMILL_DATA="/data", COLLECTION="scifact", SPLIT="test").items():
        monkeypatch.setenv(name, value)
    recipe = load_recipe(path)

    assert recipe.models or recipe.tasks


def test_choices_may_have_any_letter_case():
    corpus = {"sources": ["A.txt"], "dedup": "NEAR", "normalize": "NFKC", "text_field": "Body"}

    loaded = load_recipe({"workspace": "w", "corpus": corpus}).corpus

    assert (loaded.dedup, loaded.normalize, loaded.text_field) == ("near", "nfkc", ["Body"])


@pytest.mark.parametrize(
    "text", ["0012", "1_000", "1e3", "1.0e+3", "12:30", "0x1F", "1.10", "no", "2024-01-05", "+1"]
)
def test_text_stays_as_it_is_spelled(tmp_path, text):
    (tmp_path / "r.yaml").write_text(
        f"workspace: {text}\n"
        f"corpus: {{sources: [{text}], exclude: [{text}], where: {{{text}: {text}}}}}\n"
        f"tasks: {{t: {{kind: tag, train: a, dev: [{text}], relabel: {{{text}: {text}}}}}}}\n"
    )
    overrides = [f"corpus.exclude=[{text}]", f"corpus.text_field={text}"]

    for recipe in (load_recipe(tmp_path / "r.yaml", given) for given in ([], overrides)):
        task = recipe.tasks["t"]
        path = str(tmp_path / text)
        assert recipe.corpus.exclude == [text]
        assert recipe.corpus.where == {text: ["false", "no", "off"] if text == "no" else [text]}
        assert recipe.workspace == recipe.corpus.sources[0].path == task.dev[0] == path
        assert task.relabel == {text: text}
    assert recipe.corpus.text_field == [text]


def test_numbers_and_booleans_stay_where_keys_take_them(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "workspace: w\n"
        "corpus: {sources: [{path: a, header: no, weight: 2}], exclude: &n 1_000, test: .25}\n"
        "words: {lowercase: off, min_count: null}\n"
        "models: {a: &a {method: bert, steps: *n, init: 1.10}, b: {<<: [*a], batch: 0x10}}\n"
    )

    recipe = load_recipe(tmp_path / "r.yaml", ["seed=1_0", "corpus.id_field=null"])

    corpus = recipe.corpus
    model = recipe.models["b"]
    assert (model.steps, model.batch, model.init, recipe.seed) == (1000, 16, "1.10", 10)
    assert (corpus.exclude, corpus.test, corpus.id_field) == (["1_000"], 0.25, None)
    assert (corpus.sources[0].header, recipe.words.lowercase) == (0, False)


@pytest.mark.parametrize("text", ["#12", "a #1", "a: b", "*a", "|", "null x"])
def test_an_override_of_text_needs_no_quotes(text):
    assert load_recipe(MINIMAL, [f"corpus.exclude={text}"]).corpus.exclude == [text]
    assert load_recipe(MINIMAL, [f"corpus.exclude='{text}'"]).corpus.exclude == [text]
