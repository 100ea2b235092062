"""The commands that take a model, or its results, to where they are used."""

from typing import Annotated

import typer
from typer import Argument, Option

from .arguments import Replace

app = typer.Typer()


@app.command()
def export(
    model: Annotated[
        str, Argument(help="WORKSPACE/models/NAME[@N], a file of vectors, or a workspace.")
    ],
    output: Annotated[
        str,
        Option("--output", "-o", help="The file to write, or a folder if the format has several."),
    ],
    format: Annotated[
        str,
        Option(
            "--format",
            "-f",
            help="word2vec, word2vec-binary, glove, projector, fasttext, text-only, adapter, "
            "onnx or onnx-int8. For a workspace, documents or shards[@MODEL].",
        ),
    ] = "word2vec",
    force: Replace = False,
) -> None:
    """Write a model in another tool's format, a part of a model, or a workspace's data."""
    from ..commands.export import export_model

    print(export_model(model, format, output, force))


@app.command()
def apply(
    model: Annotated[
        str, Argument(help="WORKSPACE/models/NAME[@N], or an encoder's folder or hub name.")
    ],
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE... [KEY=VALUE]...",
            help="Files, folders or globs, and settings such as text_field=body.",
        ),
    ],
    output: Annotated[str, Option("--output", "-o", help="The .parquet or .jsonl file to write.")],
    results: Annotated[
        str | None,
        Option(
            help="embeddings, mentions, predictions or perplexities. Default: the model's usual."
        ),
    ] = None,
    device: Annotated[
        str, Option(help="auto, which takes a GPU if there is one, or cpu.")
    ] = "auto",
    force: Replace = False,
) -> None:
    """Write a model's embeddings, mentions, predictions or perplexities for every document."""
    from ..commands.apply import apply_model

    apply_model(model, sources, output, results, device, force)
    print(f"Wrote {output}")


@app.command()
def register(
    model: Annotated[str, Argument(help="WORKSPACE/models/NAME.")],
    name: Annotated[
        str | None, Option(help="Its name in the registry. Default: WORKSPACE-NAME.")
    ] = None,
    stop: Annotated[bool, Option("--stop", help="Send no more versions.")] = False,
) -> None:
    """Register a model in MLflow, whose alias `published` then follows publishing and rollback."""
    from ..sharing.registry import register, unregister
    from ..terminal import Terminal

    say = Terminal().say
    print(unregister(model, say) if stop else register(model, name, say))


@app.command()
def push(
    model: Annotated[str, Argument(help="WORKSPACE/models/NAME[@N], or an export to ONNX.")],
    repository: Annotated[str, Argument(help="OWNER/NAME on the hub.")],
    public: Annotated[bool, Option("--public", help="Let anyone read the model.")] = False,
    force: Annotated[
        bool, Option("--force", help="Replace files that are no model of textmill's.")
    ] = False,
) -> None:
    """Upload a model to a repository on the Hugging Face hub, which is private by default."""
    from ..sharing.hub import push

    print(push(model, repository, public, force))
