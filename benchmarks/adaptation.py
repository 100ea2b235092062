"""Writes the samples of NCBI Disease that `recipes/adaptation-biomed.yaml` needs."""

import gzip
import random

from .language import parser_of

SENTENCES = 300


def main() -> None:
    given = parser_of("adaptation", __doc__).parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "dev"):
        path = given.data / f"domains/biomed/ncbi-disease/{split}.conll.gz"
        sentences = gzip.decompress(path.read_bytes()).strip().split(b"\n\n")
        sample = random.Random(0).sample(sentences, SENTENCES)
        (given.folder / f"{split}-{SENTENCES}.conll").write_bytes(b"\n\n".join(sample) + b"\n")


if __name__ == "__main__":
    main()
