"""How the modules beside a recipe are found and imported."""

import json

import pytest

from textmill.schemas import Corpus, TextmillError
from textmill.schemas.config.loading import load_recipe
from textmill.schemas.plugins import (
    CodeSnapshot,
    code_digest,
    explaining_plugin_errors,
    load_reference,
)
from textmill.schemas.plugins.snapshot import ModuleSource

CLEANERS = "def strip(text):\n    return text.strip()\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    CodeSnapshot().install()


def write_module(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def load_with_step(**keys):
    corpus = {"sources": ["a.txt"], "steps": ["cleaners:strip"]}
    return load_recipe({"workspace": "w", "corpus": corpus} | keys)


def test_a_checkout_beside_the_recipe_is_not_taken_for_the_users_code(tmp_path):
    write_module(tmp_path / "textmill/schemas/__init__.py", "")
    write_module(tmp_path / "footers/marks.py", "")
    write_module(tmp_path / "cleaners.py", f"import textmill.schemas, footers.marks\n{CLEANERS}")

    load_with_step()

    assert list(CodeSnapshot.installed().modules) == ["cleaners", "footers", "footers.marks"]


def test_a_module_that_the_code_names_in_a_string_is_found_and_hashed(tmp_path):
    write_module(tmp_path / "cleaners.py", f"METRIC = 'my_metrics:recall'\n{CLEANERS}")
    digests = set()
    for value in (1, 2):
        write_module(tmp_path / "my_metrics.py", f"recall = {value}")
        load_with_step()
        assert load_reference("my_metrics:recall") == value
        digests.add(code_digest("cleaners:strip"))

    assert len(digests) == 2


def test_a_worker_keeps_the_code_it_was_sent_if_it_has_the_folder_without_the_module(tmp_path):
    write_module(tmp_path / "cleaners.py", CLEANERS)
    recipe = load_with_step()
    sent = json.dumps(CodeSnapshot.installed().modules)
    CodeSnapshot().install()
    (tmp_path / "cleaners.py").unlink()

    CodeSnapshot.from_json(json.loads(sent)).install()
    load_recipe(recipe)

    assert load_reference("cleaners:strip")(" a ") == "a"


def test_another_recipes_modules_are_not_used(tmp_path):
    write_module(tmp_path / "first/cleaners.py", CLEANERS)
    load_with_step(code="first")

    load_with_step(code="mistyped")

    with pytest.raises(TextmillError, match="there is no module 'cleaners'"):
        load_reference("cleaners:strip")


def test_settings_that_were_built_in_python_may_name_modules(tmp_path):
    write_module(tmp_path / "cleaners.py", CLEANERS)

    load_with_step(corpus=Corpus(sources=["a.txt"], steps=["cleaners:strip"]))

    assert load_reference("cleaners:strip")(" a ") == "a"


def test_a_filters_value_is_not_taken_for_a_reference(tmp_path):
    write_module(tmp_path / "news.py", "This is not Python.")

    recipe = load_with_step(corpus={"sources": ["a.txt"], "where": {"kind": "news:sport"}})

    assert recipe.code is None


def test_a_variable_in_the_code_folder_is_recorded(tmp_path, monkeypatch):
    write_module(tmp_path / "private/cleaners.py", CLEANERS)
    monkeypatch.setenv("CODE_FOLDER", "private")

    recipe = load_with_step(code="${CODE_FOLDER}")

    assert recipe.code == str(tmp_path / "private")
    assert recipe.variables == {"CODE_FOLDER": "private"}


def test_a_package_from_a_url_with_options_has_its_submodules():
    url = "s3://bucket/cleaners/{}.py?endpoint_override=http://127.0.0.1:9000"
    modules = {
        "cleaners": ModuleSource(url.format("__init__"), "from .footers import strip"),
        "cleaners.footers": ModuleSource(url.format("footers"), CLEANERS),
    }
    CodeSnapshot(modules).install()

    assert load_reference("cleaners:strip")(" a ") == "a"


def test_a_module_that_exits_as_it_is_imported_is_named(tmp_path):
    write_module(tmp_path / "cleaners.py", "raise SystemExit(0)")
    load_with_step()

    with pytest.raises(TextmillError, match=r"cannot be imported: SystemExit.*cleaners.py, line 1"):
        load_reference("cleaners:strip")


def test_an_error_with_a_note_is_described_by_its_message(tmp_path):
    code = "def strip(error):\n    error.add_note('A note.')\n    raise error\n"
    write_module(tmp_path / "cleaners.py", code)
    load_with_step()

    with (
        pytest.raises(TextmillError, match="ValueError: no footer"),
        explaining_plugin_errors("cleaners:strip"),
    ):
        load_reference("cleaners:strip")(ValueError("no footer"))
