"""Reading sources: a wiki's dump, and a folder of many small files."""

import bz2
import re
import subprocess
import sys
from functools import partial
from itertools import islice

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, recipe, texts, warm_up

DUMP_COPIES = 12
SMALL_FILES = 10_000


def _write_dump(setting: Setting) -> None:
    """The pages of the English dumps, over and over, as one dump."""
    if (path := setting.folder / "dump.xml.bz2").exists():
        return
    dumps = [bz2.decompress(p.read_bytes()) for p in sorted(setting.data.glob("wiki/enwiki-*"))]
    pages = b"".join(re.findall(rb"(?s)  <page>.*?</page>\n", b"".join(dumps)))
    head = dumps[0][: dumps[0].index(b"  <page>")]
    path.write_bytes(bz2.compress(head + pages * DUMP_COPIES + b"</mediawiki>\n"))


def dump_textmill(setting: Setting, clock: Clock) -> str:
    with clock.running():
        from textmill.flows import run

        fields = recipe(setting, [setting.folder / "dump.xml.bz2"], setting.scratch / "w")
        run(fields, local=True, stage="mentions")
    articles = artifact(setting, "documents", "scratch/w").counters["train"]
    links = artifact(setting, "mentions", "scratch/w").counters["mentions"]
    return f"{articles:,} articles, {links:,} links"


def dump_wikiextractor(setting: Setting, clock: Clock) -> str:
    """Without its first pass for templates, which makes it faster."""
    command = [sys.executable, "-m", "wikiextractor.WikiExtractor", setting.folder / "dump.xml.bz2"]
    command += ["--links", "--no-templates", "--quiet", "--output", setting.scratch / "out"]
    with clock.running():
        subprocess.run([*command, "--processes", str(setting.threads)], check=True)
    text = b"".join(path.read_bytes() for path in setting.scratch.glob("out/*/*"))
    return f"{text.count(b'</doc>'):,} pages, {text.count(b'a href='):,} links"


def _write_small_files(setting: Setting) -> None:
    """The same paragraphs in many files and in one."""
    if (joined := setting.folder / "joined.txt").exists():
        return
    lines = [line + "\n\n" for text in texts(setting) for line in text.split("\n") if line.strip()]
    (folder := setting.folder / "small").mkdir(exist_ok=True)
    rest = iter(lines)
    for number in range(SMALL_FILES):
        own = islice(rest, (len(lines) + number) // SMALL_FILES)
        (folder / f"{number:05}.txt").write_text("".join(own), "utf-8")
    joined.write_text("".join(lines), "utf-8")


def read_files(name: str, stage: str, setting: Setting, clock: Clock) -> str:
    from textmill.flows import run

    warm_up(setting, stage)
    with clock.running():
        run(
            recipe(setting, [setting.folder / name], setting.scratch / "w"), local=True, stage=stage
        )
    return f"{artifact(setting, 'documents', 'scratch/w').counters['documents']:,} documents"


def files_benchmark(stage: str) -> Benchmark:
    return Benchmark(
        f"the corpus as plain text, to `{stage}`",
        _write_small_files,
        {
            "textmill on one file": Contender(partial(read_files, "joined.txt", stage)),
            f"{SMALL_FILES:,} files": Contender(partial(read_files, "small", stage)),
        },
    )


WIKI = Benchmark(
    "a bzip2 dump to text and links, with start-up",
    _write_dump,
    {
        "textmill": Contender(dump_textmill),
        "wikiextractor": Contender(dump_wikiextractor, needs="wikiextractor"),
    },
)
