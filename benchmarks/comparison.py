"""The papers' comparison in miniature: writes the files that `recipes/comparison.yaml` needs.

python -m benchmarks.comparison && textmill run recipes/comparison.yaml
textmill compare runs/comparison
"""

from .language import parser_of
from .public_knowledge import wikidata_sample, write_rows
from .tasks import small_squad


def main() -> None:
    given = parser_of("comparison", __doc__).parse_args()
    entities, triples = wikidata_sample(given.data)
    write_rows(given.folder / "entities.jsonl", entities)
    write_rows(given.folder / "triples.jsonl", triples)
    small_squad(given.data, given.folder)


if __name__ == "__main__":
    main()
