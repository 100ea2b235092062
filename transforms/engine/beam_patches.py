"""Cuts what Beam spends on a pipeline however little it does, which is most of a small batch."""

from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker import statesampler
from apache_beam.transforms import core

# Each bundle ends by waiting for Beam's profiling thread, which no option wakes more often than
# every 200 ms. Over a stage's bundles that comes to as much as the work on 100 MB of text.
if statesampler.StateSampler.__init__.__defaults__ == (200,):
    statesampler.StateSampler.__init__.__defaults__ = (5,)


def _remembering(inspect: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Beam takes the signature of every method of every DoFn, eight times over."""
    known: dict[Any, Any] = {}

    def arguments_of(function: Any) -> Any:
        is_beams = isinstance(function, MethodType) and function.__module__.startswith(
            "apache_beam"
        )
        if not is_beams:
            return inspect(function)
        if function.__func__ not in known:
            known[function.__func__] = inspect(function)
        return tuple(map(list, known[function.__func__]))

    return arguments_of


if hasattr(core, "get_function_args_defaults"):
    core.get_function_args_defaults = _remembering(core.get_function_args_defaults)


class Options(PipelineOptions):
    """Remembers its views, since Beam builds an argument parser for each new one."""

    _views: ClassVar[dict[type, Any]] = {}

    def view_as(self, cls: Any) -> Any:
        if cls not in self._views:
            self._views[cls] = super().view_as(cls)
        return self._views[cls]
