"""The commands that fine-tune a model on a task, use it, and compare such models."""

from typing import Annotated

import typer
from typer import Argument, Option

from .arguments import Force, Json, Output, Overrides, Replace

app = typer.Typer()

Held = Annotated[list[str] | None, Option(metavar="FILE", help="Or a share of the training files.")]


@app.command()
def finetune(
    model: Annotated[
        str,
        Argument(
            help="WORKSPACE/models/NAME[@N], a hub name, a folder, a file of vectors, or random."
        ),
    ],
    kind: Annotated[
        str, Argument(help="classify, tag, qa, coref, relation, typing, parse or seq2seq.")
    ],
    train: Annotated[list[str], Option(metavar="FILE", help="Labelled examples. May be repeated.")],
    output: Output,
    dev: Held = None,
    test: Held = None,
    name: Annotated[str | None, Option(help="Of the new model. Default: the kind.")] = None,
    overrides: Overrides = None,
    force: Force = False,
) -> None:
    """Fine-tune a model on your labelled examples, and score it."""
    from ..api import run
    from .adhoc_recipes import one_task_recipe
    from .printing import end_run

    files = {"train": train, "dev": dev, "test": test}
    recipe = one_task_recipe(model, kind, name or kind, files, overrides or [], output)
    end_run(run(recipe, local=True, force=force))


@app.command()
def predict(
    model: Annotated[str, Argument(help="A fine-tuned WORKSPACE/models/NAME[@N].")],
    inputs: Annotated[
        list[str],
        Argument(
            metavar="TEXT_OR_FILE...",
            help="Texts, files like its training files or with a text on each line, or - for the "
            "standard input. Mark a mention as [[so]], and a relation's tail as <<so>>.",
        ),
    ],
    question: Annotated[str | None, Option(help="For qa, what is asked of each text.")] = None,
    pair: Annotated[str | None, Option(help="The second text, for a model of pairs.")] = None,
    json: Json = False,
) -> None:
    """Use a fine-tuned model. A parser prints CoNLL-U."""
    from ..commands.predict import print_predictions

    more = {"question": question, "pair": pair}
    print_predictions(model, inputs, {k: v for k, v in more.items() if v is not None}, json)


@app.command()
def compare(
    models: Annotated[
        list[str],
        Argument(
            help="Fine-tuned models, models that a recipe's tasks have scored, or workspaces."
        ),
    ],
    split: Annotated[
        str | None, Option(help="dev or test. Default: test, if there is one.")
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="Also draw it to this .svg, .png or .pdf file.")
    ] = None,
    force: Replace = False,
    json: Json = False,
) -> None:
    """Show models' scores on a task side by side, and which differences may be noise."""
    from ...schemas.storage.paths import locate
    from ..commands.output_paths import require_writable
    from ..report.curves import save_scores
    from ..report.task_comparison import find_tuned, tables_of
    from .printing import print_comparisons

    tables = tables_of(find_tuned(models), split)
    if output:
        require_writable([locate(output)], models, force)
        save_scores(tables, output)
    print_comparisons(tables, json)


@app.command()
def align(
    files: Annotated[
        list[str], Argument(help="Two files whose lines belong together, or files of records.")
    ],
    word: Annotated[
        list[str] | None, Option(help="List this word's translations, and no alignments.")
    ] = None,
    rounds: Annotated[int, Option(min=1, help="Of expectation and maximisation.")] = 10,
    json: Json = False,
) -> None:
    """Align the words of translated sentences, by IBM Model 1."""
    from ..commands.align import print_alignments

    print_alignments(files, word or [], rounds, json)
