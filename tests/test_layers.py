"""Imports point down and form no cycle, be they statements or `.module:name` strings."""

import ast
import graphlib
import re
from collections import defaultdict
from functools import cache
from importlib.util import resolve_name

import pytest

from helpers import ROOT

PACKAGES = ("schemas", "transforms", "trainers", "flows")
# By folder, what nothing in it may import.
FORBIDDEN = {
    "schemas": r"textmill\.(transforms|trainers|flows)|apache_beam|prefect|ray|torch",
    "transforms": r"textmill\.(trainers|flows)|prefect|ray|torch",
    "transforms.text": r"apache_beam|textmill\.transforms\.(?!text)\w+",
    "trainers": r"textmill\.(flows|transforms(?!\.text))|apache_beam|prefect|ray|transformers|peft",
    "trainers.vectors": r"torch",
}
# They import it only for a checkpoint or a recipe that needs it.
USING_THE_EXTRA = [
    "textmill.trainers.hub.wrapped_families",
    "textmill.trainers.language.lora",
    "textmill.trainers.neural.transformer.wrapped",
    "textmill.trainers.onnx.export",
]
LAZY_REFERENCE = re.compile(r"\.+[\w.]+:\w+")


def imports_in(source, package, modules):
    """Yields each module that is imported, and whether only a string or a type checker does so."""
    tree = ast.parse(source)
    for_typing = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"
        for inner in node.body
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in for_typing) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{base}.{alias.name}"
                yield (submodule if submodule in modules else base), node in for_typing
        elif isinstance(node, ast.Constant) and LAZY_REFERENCE.fullmatch(str(node.value)):
            yield resolve_name(node.value.partition(":")[0], package), True


@cache
def import_graph():
    paths = {}
    for path in (path for top in PACKAGES for path in (ROOT / top).rglob("*.py")):
        parts = path.relative_to(ROOT).with_suffix("").parts
        paths[".".join(["textmill", *parts]).removesuffix(".__init__")] = path
    graph = {}
    for module, path in paths.items():
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        graph[module] = set(imports_in(path.read_text("utf-8"), package, paths))
    return graph


def upward_imports(graph, folder):
    return [
        (module, imported)
        for module, imports in graph.items()
        for imported, _ in imports
        if f"{module}.".startswith(f"textmill.{folder}.")
        and re.match(rf"({FORBIDDEN[folder]})\b", imported)
        # Word vectors import their torch steps only when those are asked for.
        and not (folder == "trainers.vectors" and module.endswith(".torch_steps"))
        and not (module in USING_THE_EXTRA and imported.startswith(("transformers", "peft")))
    ]


def find_cycle(graph):
    """Imports inside functions count. A table's strings name what lies above it, so they do not."""
    edges = {
        module: {imported for imported, is_lazy in imports if not is_lazy} - {module}
        for module, imports in graph.items()
    }
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_point_down(folder):
    assert upward_imports(import_graph(), folder) == []


def test_imports_form_no_cycle():
    assert find_cycle(import_graph()) is None


@pytest.mark.parametrize(
    "source",
    [
        "from ... import flows",
        "from ...flows.api import run",
        "import textmill.trainers.job",
        "def later():\n    from ...trainers import load",
        'OPEN = "...trainers.knowledge.tagger:open_tagger"',
    ],
)
def test_every_form_of_an_upward_import_is_caught(source):
    imports = set(imports_in(source, "textmill.transforms.corpus", import_graph()))

    assert upward_imports({"textmill.transforms.corpus.new": imports}, "transforms")


def test_a_cycle_through_a_function_is_caught():
    source = "def later():\n    from ..api import run"
    imports = set(imports_in(source, "textmill.flows.engine", import_graph()))

    assert find_cycle(import_graph() | {"textmill.flows.engine.runner": imports})


def test_no_two_classes_share_a_name():
    modules = defaultdict(list)
    for path in (path for top in PACKAGES for path in (ROOT / top).rglob("*.py")):
        for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text("utf-8")):
            modules[name].append(str(path.relative_to(ROOT)))

    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
