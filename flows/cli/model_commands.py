"""The commands that try a published model, or another tool's vectors."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from ...schemas.errors import TextmillError
from .arguments import Json, Replace

app = typer.Typer()

Model = Annotated[str, Argument(help="WORKSPACE/models/NAME, or NAME@N for version N.")]
Vectors = Annotated[
    str, Argument(help="WORKSPACE/models/NAME[@N], or a file of word2vec, GloVe or fastText.")
]
Count = Annotated[int, Option("--count", "-n", min=1, help="How many to list.")]


@app.command()
def neighbors(model: Vectors, words: list[str], count: Count = 10) -> None:
    """List the words nearest to each given word."""
    from ...trainers.loading import load_kind
    from .printing import print_nearest

    vectors = load_kind(model, "vectors")
    for word, nearest in [(word, vectors.neighbors(word, count)) for word in words]:
        print_nearest(word, nearest)


@app.command()
def analogy(model: Vectors, a: str, b: str, c: str, count: Count = 5) -> None:
    """A is to B as C is to what? For example: man king woman."""
    from ...trainers.loading import load_kind
    from .printing import print_nearest

    print_nearest(f"{a} : {b} :: {c} : ?", load_kind(model, "vectors").analogy(a, b, c, count))


@app.command()
def senses(model: Model, words: list[str], count: Count = 8) -> None:
    """List each given word's senses, with their nearest words."""
    from ...trainers.loading import load_kind
    from .printing import print_table

    vectors = load_kind(model, "vectors")
    rows = [
        (f"{word} {number}", f"{sense.share:.0%}", ", ".join(near for near, _ in sense.neighbors))
        for word in words
        for number, sense in enumerate(vectors.senses(word, count), 1)
    ]
    print_table(rows, ("sense", "share", "nearest words"))


@app.command()
def evaluate(
    model: Vectors,
    files: Annotated[
        list[str],
        Argument(
            help="Similarity or analogy files. For an encoder, facts: LAMA, BEAR, triples. For a "
            "language model, text as a corpus has it. For a fine-tuned model, labelled files."
        ),
    ],
    templates: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="A relation, a tab and `[X] is made by [Y].` on each line."),
    ] = None,
    json: Json = False,
    each: Annotated[bool, Option("--each", help="Score each document of the text.")] = False,
    documents: Annotated[
        str | None, Option(help="What one is in plain text: line, paragraph or file.")
    ] = None,
    text_field: Annotated[
        list[str] | None, Option(help="The field or column that holds the text.")
    ] = None,
    bertscore: Annotated[
        str | None, Option(metavar="MODEL", help="For seq2seq, the encoder that BERTScore uses.")
    ] = None,
    relabel: Annotated[
        list[str] | None, Option(metavar="FROM=TO", help="A label to read as another.")
    ] = None,
    offsets: Annotated[
        list[str] | None, Option(metavar="RULE", help="How spans count, such as utf-16.")
    ] = None,
) -> None:
    """Score a model on files of word pairs, facts, text or labelled examples."""
    from ..commands.evaluate import report

    reading = {k: v for k, v in (("documents", documents), ("text_field", text_field)) if v}
    if wrong := [pair for pair in relabel or () if "=" not in pair]:
        raise TextmillError(f"--relabel {wrong[0]} has no new name. Write it as FROM=TO.")
    renamed = dict(pair.rsplit("=", 1) for pair in relabel or ())
    labelling = {k: v for k, v in (("relabel", renamed), ("offsets", offsets)) if v}
    report(
        model,
        files,
        templates or [],
        reading,
        each,
        json,
        bertscore,
        labelling,
    )


@app.command()
def generate(
    model: Model,
    prompt: Annotated[
        str, Argument(help="The text to go on with, or - for the standard input.")
    ] = "",
    max_tokens: Annotated[int, Option("--max-tokens", "-n", help="The most that it writes.")] = 50,
    beams: Annotated[int, Option(help="Search so many texts at once.")] = 1,
    length_penalty: Annotated[
        float, Option(help="Beams are ranked by log probability over length to this power.")
    ] = 1.0,
    temperature: Annotated[float | None, Option(help="Sample, with the logits so divided.")] = None,
    top_k: Annotated[int | None, Option(help="Sample among so many likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Sample among those that make this share.")] = None,
    seed: Annotated[int | None, Option(help="Makes sampling repeatable.")] = None,
    fact: Annotated[
        list[str] | None,
        Option(metavar="HEAD|RELATION|TAIL", help="For a kglm, a fact to put in place of its own."),
    ] = None,
) -> None:
    """Write with a language model or T5: greedily, unless told to search or to sample."""
    from ..commands.generate import print_writing

    how = dict(max_tokens=max_tokens, beams=beams, length_penalty=length_penalty, seed=seed)
    how |= dict(temperature=temperature, top_k=top_k, top_p=top_p)
    text = _text_or_input(prompt).removesuffix("\n") if prompt == "-" else prompt
    print_writing(model, text, how, fact or [])


def _text_or_input(text: str) -> str:
    return sys.stdin.buffer.read().decode(errors="surrogateescape") if text == "-" else text


@app.command()
def link(
    model: Annotated[str, Argument(help="WORKSPACE/models/NAME[@N], or a workspace.")],
    text: Annotated[str, Argument(help="The text, or - to read it from the standard input.")],
    json: Json = False,
) -> None:
    """Find the entities and dates in a text."""
    from ..commands.evaluate import open_linker
    from .row_printing import print_rows

    links = open_linker(model).link(_text_or_input(text))
    print_rows((link._asdict() for link in links), json)
    if not (links or json):
        print("No mention was found.")


@app.command()
def export(
    model: Vectors,
    output: Annotated[str, Option("--output", "-o", help="A file, or a format's folder.")],
    format: Annotated[
        str,
        Option(
            "--format",
            "-f",
            help="word2vec, word2vec-binary, glove, projector, fasttext or text-only.",
        ),
    ] = "word2vec",
    force: Replace = False,
) -> None:
    """Write word vectors in another tool's format, or a model's transformer alone."""
    from ..commands import export as exporting

    print(exporting.export(model, format, output, force))


@app.command()
def fill(
    model: Model,
    text: Annotated[str, Argument(help="Text with [MASK] for a blank, or [MASK*3] for 3 tokens.")],
    count: Count = 5,
) -> None:
    """List the likeliest fillings for each blank in a text."""
    from ...trainers.loading import load_kind
    from .printing import print_table

    for number, best in enumerate(load_kind(model, "encoder").fill(text, count), 1):
        rows = ((token.removeprefix(" "), f"{chance:.3f}") for token, chance in best)
        print_table(rows, (f"blank {number}", "probability"))
