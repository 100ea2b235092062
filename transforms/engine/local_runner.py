"""A Beam runner that evaluates a stage's graph in the calling thread, with no serialisation.

Beam's own in-process runners translate, pickle and profile every transform, which takes far longer
than a small stage's work. This one supports only what the stages are built from: `Create`,
`Flatten`, the `Map` family, singleton side inputs, and our `CallStep` and `Gather`, all on bounded
collections in the global window.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import AsSideInput, AsSingleton
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

from ...schemas.workspace.artifacts import Part
from .steps import CallStep, Gather, feed

# Calls a step on each of the elements, with the same further arguments, and returns all the parts.
StepExecutor = Callable[[CallStep, list[Any], list[Any]], list[Part]]

_PRIMITIVES = (CallStep, Gather, beam.Create, beam.Flatten, beam.ParDo)


class _Operation(NamedTuple):
    transform: beam.PTransform
    input: Any  # the pipeline's start, a collection, or the collections of a `Flatten`
    output: beam.PCollection


class LocalRunner(PipelineRunner):
    """Runs one pipeline. Beam expands the composite transforms, and this records the primitives."""

    def __init__(self, execute_step: StepExecutor):
        self._execute_step = execute_step
        self._operations: list[_Operation] = []  # each comes after those that it reads from
        self._elements: dict[beam.PCollection, list[Any]] = {}

    def build(self, transform: beam.PTransform, inputs: Sequence[Sequence[Part]]) -> Any:
        """Applies the transform in a new pipeline, and returns its output collection."""
        return feed(beam.Pipeline(self, _FixedOptions([])), inputs) | transform

    def evaluate(self, collection: beam.PCollection) -> list[Any]:
        """Runs the collection's pipeline, and returns the collection's elements."""
        collection.pipeline.run()
        return self._elements[collection]

    @property
    def steps(self) -> list[CallStep]:
        transforms = (operation.transform for operation in self._operations)
        return [transform for transform in transforms if isinstance(transform, CallStep)]

    def apply(self, transform: beam.PTransform, input: Any, options: PipelineOptions) -> Any:
        if not isinstance(transform, _PRIMITIVES):
            output = transform.expand(input)
            if isinstance(output, beam.PCollection) and output.producer is None:
                raise NotImplementedError(f"The local runner does not support {transform.label}.")
            return output
        if isinstance(transform, beam.ParDo) and inspect.ismethod(transform.fn.process):
            raise NotImplementedError("The local runner supports functions, but no DoFn classes.")
        first_input = input[0] if isinstance(transform, beam.Flatten) else input
        output = beam.PCollection(first_input.pipeline)
        self._operations.append(_Operation(transform, input, output))
        return output

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        for transform, input, output in self._operations:
            self._elements[output] = self._run_operation(transform, input)
        return PipelineResult(PipelineState.DONE)

    def _run_operation(self, transform: beam.PTransform, input: Any) -> list[Any]:
        if isinstance(transform, beam.Create):
            return list(transform.values)
        if isinstance(transform, beam.Flatten):
            return [element for collection in input for element in self._elements[collection]]

        elements = self._elements[input]
        if isinstance(transform, CallStep):
            arguments = [self._resolve(argument) for argument in transform.arguments]
            return self._execute_step(transform, elements, arguments)
        if isinstance(transform, Gather):
            return _gather(elements, transform.key)
        assert isinstance(transform, beam.ParDo)
        return self._flat_map(transform, elements)

    def _flat_map(self, transform: beam.ParDo, elements: list[Any]) -> list[Any]:
        positional, named = transform.raw_side_inputs
        args = [self._resolve(argument) for argument in positional]
        kwargs = {name: self._resolve(argument) for name, argument in named.items()}
        outputs = []
        for element in elements:
            outputs.extend(transform.fn.process(element, *args, **kwargs) or ())
        return outputs

    def _resolve(self, argument: object) -> object:
        """The value of a side input, or any other argument as it is."""
        if not isinstance(argument, AsSideInput):
            return argument
        if not isinstance(argument, AsSingleton):
            raise NotImplementedError("The local runner supports only singleton side inputs.")
        elements = self._elements[argument.pvalue]
        if len(elements) > 1:
            raise ValueError(f"{argument} has {len(elements)} elements.")
        return elements[0] if elements else argument.default_value


def _gather(parts: list[Part], key: Callable[[Part], Hashable]) -> list[list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return [sorted(group) for group in groups.values()]


class _FixedOptions(PipelineOptions):
    """Options that never vary. Beam would build an argument parser at every look at them."""

    def view_as(self, cls: Any) -> Any:
        return _parsed_options(cls)

    def get_all_options(self, *_: Any, **__: Any) -> dict[str, Any]:
        return dict(_all_options())


# Beam infers the types of elements in order to choose their coders, and none is encoded here.
_FLAGS = ["--no_pipeline_type_check"]


@cache
def _parsed_options(cls: type[PipelineOptions]) -> PipelineOptions:
    return cls(_FLAGS)


@cache
def _all_options() -> dict[str, Any]:
    return PipelineOptions(_FLAGS).get_all_options()
