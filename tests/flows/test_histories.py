"""Whatever a user does to the sources, in any order, nothing is lost, ruined or leaked."""

import gzip
import math
import random
from contextlib import suppress
from pathlib import Path

import pytest
from streams import lines_of, published, records, stream_recipe, take_in, unordered

from helpers import build, rows
from textmill.flows import run
from textmill.flows.commands.rollback_clean import clean, roll_back
from textmill.schemas import TextmillError
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers import load

CHANGES = ("add", "add", "add noise", "edit", "cut", "break", "delete", "exclude", "exclude")
COMMANDS = ("refresh", "refresh", "refresh", "run", "run", "clean", "rollback", "rebuild")
STEPS = 12
TOLERANCE = 0.02


class History:
    """A user, and what they may expect. An n-gram model spells out all that it has seen."""

    def __init__(self, folder, seed):
        self.draw = random.Random(seed)
        self.folder = folder
        self.root = folder / "workspace"
        self.recipe = stream_recipe(folder, ngram={"method": "ngram", "order": 2})
        self.recipe |= {"words": {"min_count": 1}, "refresh": {"keep": 2, "grow": seed % 2 == 1}}
        self.recipe["corpus"]["exclude"] = self.excluded = []
        (folder / "inbox/first.jsonl").unlink()
        self.readable = {}  # by file name, its records, or None while it is broken
        self.taken_in = {}  # the same as of the last run, where a broken file kept what it had
        self.known_exclusions = []
        self.user_files = {}
        for name in ("a", "b", "c"):
            self.write(name, self.new_records(name, 70))
        take_in(self.recipe)
        self.taken_in = dict(self.readable)
        self.start_over()

    def new_records(self, name, count):
        """The first few have a word of their own."""
        listed = records(f"{name}{self.draw.randrange(10**6)}", count)
        for record in listed:
            record["text"] = record["text"].split(" ", 2)[2]
        for record in listed[:3]:
            record["text"] += f" {secret_of(record['id'])}"
        return listed

    def write(self, name, listed, ending=""):
        self.keep(self.path_of(name), gzip.compress((lines_of(listed) + ending).encode()))
        self.readable[name] = None if ending else listed

    def path_of(self, name):
        return self.folder / f"inbox/{name}.jsonl.gz"

    def keep(self, path, data):
        path.write_bytes(data)
        self.user_files[path] = data

    def change(self, what, step):
        name = self.draw.choice(sorted(self.readable))
        if what == "add":
            self.write(f"n{step}", self.new_records("n", 25))
        elif what == "add noise":
            words = " ".join(record["text"] for record in self.new_records("n", 30)[3:]).split()
            texts = (" ".join(self.draw.choices(words, k=70)) for _ in range(30))
            self.write(f"n{step}", [{"id": f"{step}-{n}", "text": t} for n, t in enumerate(texts)])
        elif what in ("edit", "cut"):
            self.write(name, self.new_records(name, 70 if what == "edit" else 4))
        elif what == "break":
            self.write(name, self.new_records(name, 10), ending="oops\n")
        elif what == "delete" and sum(map(bool, self.readable.values())) > 2:
            self.path_of(name).unlink()
            del self.readable[name], self.user_files[self.path_of(name)]
        elif what == "exclude" and self.taken_in.get(name):
            self.excluded.append(self.draw.choice(self.taken_in[name][:3])["id"])
        folders = [path for path in self.root.glob("*/*") if path.parent.name != "models"]
        folder = self.draw.choice(sorted(path for path in folders if path.is_dir()))
        self.keep(folder / f"mine-{step}.json", b"{}")

    def command(self, what):
        if what == "clean":
            clean(Workspace(self.root), print)
        elif what == "rollback":
            with suppress(TextmillError):  # there may be no earlier version
                roll_back(str(self.root / "models/ngram"), print)
                self.best = self.loss()
        elif what != "rebuild" or None not in self.readable.values():
            before = published(self.recipe, "ngram")
            if what == "refresh":
                take_in(self.recipe)
            else:
                run(self.recipe, local=True, rebuild=what == "rebuild")
            self.taken_in = {n: r or self.taken_in.get(n) for n, r in self.readable.items()}
            is_exclusion = self.known_exclusions != self.excluded
            self.known_exclusions = list(self.excluded)
            if what == "rebuild" and published(self.recipe, "ngram") != before:
                self.start_over()
            elif is_exclusion:  # the best version may be one that had to go
                self.held_out = [
                    t for t in self.held_out if not any(map(t.endswith, self.secrets()))
                ]
                self.best = self.loss()

    def start_over(self):
        held_out = (row for row in rows(self.recipe, "documents") if row["split"] == "validation")
        self.held_out = [row["text"] for row in held_out]
        self.best = self.loss()

    def secrets(self):
        return [*map(secret_of, self.known_exclusions)]

    def loss(self):
        """An unknown word is one of a million."""
        scores = load(self.root / "models/ngram").score(self.held_out)
        return sum(score.loss + score.unknown * math.log(1e6) for score in scores)

    def check(self, step):
        assert {path: path.read_bytes() for path in self.user_files} == self.user_files

        (inbox := self.folder / f"rebuilt-{step}/inbox").mkdir(parents=True)
        for name, listed in self.taken_in.items():
            (inbox / f"{name}.jsonl").write_text(lines_of(listed or []))
        corpus = self.recipe["corpus"] | {"sources": [str(inbox)], "exclude": self.known_exclusions}
        rebuilt = {"workspace": str(inbox.with_name("workspace")), "corpus": corpus}
        build(rebuilt, stage="documents")
        assert unordered(self.recipe, "documents") == unordered(rebuilt, "documents")

        shared = [self.root / "report.html", *Path(self.root, "models/ngram").iterdir()]
        private = [word.encode() for word in (*self.secrets(), *self.known_exclusions)]
        assert [p.name for p in shared if any(word in p.read_bytes() for word in private)] == []

        self.best = min(self.best, loss := self.loss())
        assert loss <= (1 + TOLERANCE) * self.best


def secret_of(id):
    return "zq" + "".join(chr(ord("a") + int(c)) if c.isdigit() else "x" for c in id) + "qz"


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 8))]
)
def test_any_history_keeps_files_documents_exclusions_and_quality(tmp_path, seed):
    history = History(tmp_path, seed)
    for step in range(STEPS):
        change, command = history.draw.choice(CHANGES), history.draw.choice(COMMANDS)
        print(f"--- step {step}: {change}, then {command}")
        history.change(change, step)
        history.command(command)
        history.check(step)
