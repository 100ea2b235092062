"""The local runner and its pool, and what they have in common with a user's runner."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsList

from helpers import sentences, spin, write_jsonl
from textmill.schemas import Corpus, Part, TextmillError, Words
from textmill.transforms import CountWords, CutChunks, ReadDocuments, Store
from textmill.transforms.engine.pool import Pool
from textmill.transforms.engine.runners import run_on_runner
from textmill.transforms.engine.steps import StageTransform


def run_in_pool(stage, *inputs):
    return Pool(2).run(stage, *inputs)


def run_on_beams_runner(stage, *inputs):
    return run_on_runner(["--runner=FnApiRunner"], stage, *inputs)


on_both_runners = pytest.mark.parametrize("run", [run_in_pool, run_on_beams_runner])


class CustomStage(StageTransform):
    """A stage whose graph is built by `build_graph(stage, input)`."""

    name = "chunks"

    def __init__(self, build_graph, store):
        super().__init__(store)
        self.build_graph = build_graph

    def expand(self, input_or_inputs):
        return self.build_graph(self, input_or_inputs)


@pytest.mark.parametrize(("error_type", "arguments"), [(KeyboardInterrupt, ()), (SystemExit, (1,))])
@on_both_runners
def test_an_interruption_comes_out_of_beam_as_it_went_in(tmp_path, error_type, arguments, run):
    def interrupt(_):
        """As a signal's handler does, which runs in the thread that the runner works in."""
        raise error_type(*arguments)

    stage = CustomStage(lambda _, parts: parts | beam.Map(interrupt), Store(tmp_path))

    with pytest.raises(error_type) as raised:
        run(stage, [Part()])

    assert raised.value.args == arguments


@on_both_runners
def test_a_steps_error_comes_out_in_its_own_words(tmp_path, run):
    def fail(_part, _out):
        raise TextmillError("Mend the file.")

    stage = CustomStage(lambda stage, parts: parts | stage.each(fail), Store(tmp_path))

    with pytest.raises(TextmillError, match=r"^Mend the file\.$"):
        run(stage, [Part()])


class Buffering(beam.DoFn):
    def process(self, element):
        yield element


@pytest.mark.parametrize(
    "build_graph",
    [
        lambda _, parts: parts | beam.ParDo(Buffering()),
        lambda _, parts: parts | beam.GroupByKey(),
        lambda _, parts: parts | beam.Map(lambda part, _: part, AsList(parts)),
    ],
    ids=["DoFn", "primitive", "side input"],
)
def test_the_local_runner_refuses_what_it_does_not_support(tmp_path, build_graph):
    with pytest.raises(NotImplementedError, match="The local runner"):
        run_in_pool(CustomStage(build_graph, Store(tmp_path)), [Part()])


def test_pools_in_different_threads_work_at_once_and_keep_apart(tmp_path):
    names = ["a", "b", "c"]
    all_are_working = threading.Barrier(len(names), timeout=60)

    def wait_for_the_others(part, _out):
        all_are_working.wait()
        yield part

    def run_stage(name):
        store = Store(tmp_path, artifact=name)
        progress = []
        stage = CustomStage(lambda stage, parts: parts | stage.each(wait_for_the_others), store)
        parts = Pool(1, lambda *report: progress.append(report)).run(stage, [Part(source=name)])
        return parts, progress, store.used

    with ThreadPoolExecutor(len(names)) as threads:
        outputs, progress, used = zip(*threads.map(run_stage, names), strict=True)

    assert list(outputs) == [[Part(source=name)] for name in names]
    assert list(progress) == [[("wait for the others", 1, 1)]] * len(names)
    assert [len(entries) for entries in used] == [1] * len(names)
    assert len(set().union(*used)) == len(names)


@pytest.mark.parametrize(
    "run", [run_in_pool, pytest.param(run_on_beams_runner, marks=pytest.mark.slow)]
)
def test_stages_that_run_at_once_in_one_store_write_what_they_write_alone(tmp_path, run):
    source = write_jsonl(tmp_path / "texts.jsonl", sentences(60))
    corpus = Corpus(sources=[str(source)])

    def count_words(root, min_count):
        def store():
            return Store(root, artifact=f"count-{min_count}")

        chunks = run(CutChunks(store()), run(ReadDocuments(corpus, store())))
        (vocabulary,) = run(CountWords(Words(min_count=min_count), store()), chunks)
        return vocabulary.files["words"].checksum

    min_counts = [1, 55, 100]
    alone = [count_words(tmp_path / "alone", count) for count in min_counts]
    with ThreadPoolExecutor(len(min_counts)) as threads:
        at_once = list(
            threads.map(lambda count: count_words(tmp_path / "at once", count), min_counts)
        )

    assert at_once == alone
    assert len(set(alone)) == len(min_counts)


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


IMPORT_AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from textmill import transforms

def load(name):
    stage = getattr(transforms, name)
    return stage, import_module("textmill.transforms.engine.pool")

with ThreadPoolExecutor(len(transforms.__all__)) as threads:
    list(threads.map(load, transforms.__all__))
"""


@pytest.mark.slow
def test_stages_may_be_imported_for_the_first_time_by_several_threads():
    run_script(IMPORT_AT_ONCE)


COMPARE_BEAMS_FUNCTIONS = """
import inspect
import sys

import apache_beam
import apache_beam.runners.portability.fn_api_runner.fn_runner
import apache_beam.runners.worker.statesampler

def beams_functions():
    modules = [module for name, module in sys.modules.items() if name.startswith("apache_beam")]
    classes = [
        value
        for module in modules
        for value in vars(module).values()
        if inspect.isclass(value) and value.__module__ == module.__name__
    ]
    return {
        (owner, name): (value, id(getattr(value, "__defaults__", None)))
        for owner in modules + classes
        for name, value in vars(owner).items()
        if inspect.isroutine(value)
    }

before = beams_functions()

from textmill import transforms
from textmill.flows import run

for name in transforms.__all__:
    getattr(transforms, name)
run({"workspace": sys.argv[1], "corpus": {"sources": [sys.argv[2]]}}, local=True, stage="chunks")

after = beams_functions()
assert len(before) > 1000
changed = [key for key in before if after.get(key) != before[key]]
assert not changed, changed
"""


@pytest.mark.slow
def test_importing_and_running_textmill_leaves_beams_functions_as_they_were(tmp_path):
    source = write_jsonl(tmp_path / "texts.jsonl", sentences(20))

    run_script(COMPARE_BEAMS_FUNCTIONS, tmp_path / "workspace", source)


@pytest.mark.parametrize(
    ("workers", "calls", "seconds", "uses_processes"),
    [
        (2, 4, 0, False),
        pytest.param(2, 50, 0.05, True, marks=pytest.mark.slow),  # many brief calls
        pytest.param(4, 4, 0.5, True, marks=pytest.mark.slow),  # no more calls than workers
    ],
)
def test_only_long_work_in_python_gets_processes(tmp_path, workers, calls, seconds, uses_processes):
    stage = CustomStage(
        lambda stage, parts: parts | stage.each(spin, seconds, holds_gil=True), Store(tmp_path)
    )

    parts = Pool(workers).run(stage, [Part(index=index) for index in range(calls)])

    assert len(parts) == calls
    assert any(part.counters["process"] != os.getpid() for part in parts) == uses_processes
