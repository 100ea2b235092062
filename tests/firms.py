"""A small knowledge base, and text in which each firm has one city and one product."""

import random

from helpers import ONE_THREAD, sentences, write_jsonl

CITIES = "Lisbon Nairobi Oslo Quito Hanoi".split()
PRODUCTS = "kettles anchors violins ladders".split()
FIRMS = [
    f"{a}{b}" for a in ("Zor", "Bex", "Qua", "Vim", "Dro") for b in ("tex", "lia", "von", "dar")
]


def city_of(firm):
    return CITIES[FIRMS.index(firm) % len(CITIES)]


def product_of(firm):
    return PRODUCTS[FIRMS.index(firm) % len(PRODUCTS)]


def reports(count, firms=FIRMS, seed=0):
    draw = random.Random(seed)
    for number in range(count):
        firm = draw.choice(firms)
        facts = [
            f"{firm} is based in {city_of(firm)}.",
            f"In {draw.randint(1950, 2020)} {firm} sold {product_of(firm)}.",
        ]
        yield " ".join([f"Note {number % 97}, {number // 97}.", *draw.sample(facts, 2)])


def firm_recipe(folder, firms=FIRMS, **models):
    rows = [
        f"F{n},{firm},{firm} Ltd,firm,maker of {product_of(firm)}" for n, firm in enumerate(FIRMS)
    ]
    rows += [f"C{n},{city},,city," for n, city in enumerate(CITIES)]
    (folder / "entities.csv").write_text("\n".join(["id,name,aliases,type,description", *rows]))
    facts = (f"F{n}\tbased_in\tC{n % len(CITIES)}\n" for n in range(len(FIRMS)))
    (folder / "triples.tsv").write_text("".join(facts))
    (folder / "templates.tsv").write_text("based_in\t[X] is based in [Y].\n")
    text = write_jsonl(folder / "text.jsonl", reports(500, firms))
    return {
        "workspace": str(folder / "workspace"),
        "corpus": {"sources": [str(text)], "validation": 0.1},
        "knowledge": {
            name: str(next(folder.glob(f"{name}.?sv"))) for name in ("entities", "triples")
        },
        "tokenizer": {"size": 400},
        "models": models,
        **ONE_THREAD,
    }


def add_topics(recipe, folder):
    """The reports have one template, on which no word vectors are better than chance."""
    recipe["corpus"]["sources"].append(str(write_jsonl(folder / "topics.jsonl", sentences(500))))
