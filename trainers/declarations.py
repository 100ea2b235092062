"""What a method or a task kind declares. Built-in ones and the user's own use the same classes.

A function or class may be given as `.module:name` within `textmill.trainers`, which is imported
only when it is needed. So a recipe is checked without torch.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..schemas.config.settings import ModelSettings
from ..schemas.config.tasks import TaskSettings
from ..schemas.lazy import resolve

TASK = "task"
ModelKind = Literal["vectors", "entities", "encoder", "embedder", "language", "linker", "task"]

# What a task's network may start from.
WORDS = ("vectors", "nothing", "recurrent")
TRANSFORMERS = ("encoder", "t5", "gpt")


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to train a model. The defaults are those of an encoder that reads masked text."""

    settings: type[ModelSettings]  # the keys that it takes in a recipe
    train: Callable[[Any], None] | str  # a function of a `Job`
    needs: tuple[str, ...] = ("tokenizer", "shards", "masks")  # the stages that it reads
    kind: ModelKind = "encoder"  # decides how its models are opened and judged
    uses_gpu: bool = True
    distributed: bool = True  # whether several workers can train it together
    version: int = 1  # raise it when the same job would give another model
    follows_text: bool = True  # whether a refresh trains it again when only the text is new
    fine_tunes: bool = True  # of a task kind: whether it learns from labels, or only scores
    model_class: type | str | None = None  # opens its models, if the class of its kind does not


class TaskNetwork(NamedTuple):
    head: type | str  # a subclass of `TaskHead`
    starts: tuple[str, ...] = TRANSFORMERS


@dataclass(frozen=True, kw_only=True)
class TaskKind(Method):
    """A kind of fine-tuning. All kinds share one trainer, and differ in examples and networks."""

    settings: type[TaskSettings]
    networks: Mapping[str, TaskNetwork]  # `network: auto` takes the first that suits the start
    label_format: str  # the built-in kind whose labelled files it reads
    # From a `LabelledFile` to its examples, in place of that kind's reader.
    read: Callable[[Any], Iterable[dict[str, Any]]] | None = None

    train: Callable[[Any], None] | str = field(default=".tasks.finetune:train", init=False)
    needs: tuple[str, ...] = ("labels",)
    version: int = 2
    kind: ModelKind = field(default=TASK, init=False)
    distributed: bool = field(default=False, init=False)


def resolved(declared: Any) -> Any:
    return resolve(declared, __package__) if isinstance(declared, str) else declared
