import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from browser import chromium_page
from labelled import task_of, tune

from helpers import ENCODER, ONE_THREAD, VECTORS, build, rows, sentences, write_jsonl

HOSTILE = "<script>document.title='ran'</script> <img/src=x> \"onclick=\" {{7*7}} <b>bolder</b> "


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def hostile_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    source = write_jsonl(folder / "texts.jsonl", [HOSTILE * 9, HOSTILE])
    recipe = {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [str(source)], "validation": 0, "filters": {"min_length": 100}},
        "words": {"split": "whitespace"},
        "models": {"vectors": VECTORS, "encoder": ENCODER | {"steps": 2}},
        "tracking": [],
    }
    return build(recipe | ONE_THREAD).report


def test_the_report_has_stages_curves_neighbours_and_masks(built):
    recipe, result = built
    page = Page(result.report.read_text())
    examples = rows(recipe, "masks")[:6]

    assert "300 documents" in page.text
    assert f"{result.metrics['encoder']['whole_words']['frequency']:.2f}" in page.text
    assert "Nearest words" in page.text
    assert "The control gives the model the context of another example" in page.text
    labels = [(a["x"], a["y"]) for tag, a in page.tags if tag == "text"]
    words = len(json.loads((result.models["vectors"] / "map.json").read_text()))
    assert len(set(labels[:words])) == len(set(labels[words:])) == words > 10  # desktop and phone
    assert [a["src"][:18] for tag, a in page.tags if tag == "img"] == ["data:image/svg+xml"] * 4
    marks = [a["class"] for tag, a in page.tags if tag == "mark" and "title" in a]
    assert marks == [piece["kind"] for e in examples for piece in e["pieces"] if "kind" in piece]
    assert all(piece["text"].strip() in page.text for e in examples for piece in e["pieces"])


def test_the_report_describes_the_corpus(corpus_of, tmp_path):
    (tmp_path / "more.txt").write_text("aa bb aa\n")
    recipe = corpus_of(["cc " * 40, "cc " * 40, "tiny"], tokenizer={"size": 260})
    recipe["corpus"] |= {"dedup": "exact", "filters": {"min_length": 5}}
    recipe["corpus"]["sources"].append(str(tmp_path / "more.txt"))

    text = " ".join(Page(build(recipe, stage="shards").report.read_text()).text.split())

    assert "texts.jsonl1102 120 Bytes more.txt1100 8 Bytes" in text
    assert f"{128 / 43:.2f} tokens per word" in text  # with no merges, a token is a byte
    assert "duplicateThe document is identical to a document that was kept.1" in text
    assert "texts.jsonl:2, which matches texts.jsonl:1" in text
    assert re.search(r"too_short.*texts\.jsonl:3", text)
    assert "tiny" not in text


def test_users_text_stays_text(hostile_report):
    page = Page(hostile_report.read_text())

    assert "<b>bolder</b>" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link"}
    assert "<b>bolder" not in hostile_report.read_text()
    assert all(
        a.get("src", "data:").startswith("data:") and "onclick" not in a for _, a in page.tags
    )


@pytest.mark.slow
def test_a_browser_shows_it_as_text_that_fits_a_phone(hostile_report):
    with chromium_page(390) as page:
        page.goto(hostile_report.as_uri())
        dropped = page.get_by_text("Dropped", exact=True).bounding_box()
        targets = page.eval_on_selector_all("a", "links => links.map(link => link.hash)")

        assert page.title() == "workspace · textmill"
        assert "<b>bolder</b>" in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert dropped["x"] + dropped["width"] <= 390
        assert targets and all(page.locator(target).count() == 1 for target in targets)


@pytest.mark.slow
def test_long_notes_and_wide_tables_squeeze_nothing_out_of_the_page(tmp_path):
    task = task_of(tmp_path, "seq2seq", 20, epochs=1, hidden=8)
    for split in ("train", "dev"):
        task[split] = [
            str(tmp_path / f"{'long name ' * 12}{split}.{side}") for side in ("de", "en")
        ]
        for path in task[split]:
            Path(path).write_text("\n".join(sentences(8)))
    tune(tmp_path, task, "random")

    with chromium_page(600) as page:
        page.goto((tmp_path / "tuned/report.html").as_uri())
        label = page.get_by_text("dev BLEU", exact=True).bounding_box()

        assert "long name" in page.inner_text(".pair table")
        assert label["width"] > label["height"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 600
