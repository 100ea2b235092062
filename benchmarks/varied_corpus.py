"""As much text as is wanted, from copies of the corpus whose words are varied."""

import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from .harness import Setting
from .inputs import texts

FIXED_WORDS, NEIGHBOURS = 100, 100
RARE = 20
_WORD = re.compile(r"([^\W_]+)")


def varied_files(setting: Setting, copies: int) -> list[Path]:
    """The first is the corpus itself. Those that are missing are written."""
    paths = [setting.folder / f"varied-{copy}.jsonl.zst" for copy in range(copies)]
    if all(path.exists() for path in paths):
        return paths
    documents = [pa.array(_WORD.split(text), pa.large_string()) for text in texts(setting)]
    offsets = np.cumsum([0, *map(len, documents)])
    pieces = pa.concat_arrays(documents).dictionary_encode()
    distinct = pieces.dictionary.to_pylist()
    counts = Counter(word for text in texts(setting) for word in _WORD.findall(text.lower()))

    for copy, path in enumerate(paths):
        if path.exists():
            continue
        substitute = _substitutes(counts, copy) if copy else {}
        substitute |= {old.title(): new.title() for old, new in substitute.items()}
        spellings = pa.array(map(substitute.get, distinct, distinct), pa.large_string())
        varied = pa.LargeListArray.from_arrays(offsets, spellings.take(pieces.indices))
        joined = pa.compute.binary_join(varied, pa.scalar("", pa.large_string())).to_pylist()
        with pa.output_stream(path.with_suffix(".part"), "zstd") as file:
            file.write(b"\n".join(orjson.dumps({"text": text}) for text in joined))
        path.with_suffix(".part").rename(path)
    return paths


def _substitutes(counts: Counter[str], copy: int) -> dict[str, str]:
    """Words trade places with others about as common, and half of the rare ones become new words.

    So the frequencies stay Zipf's, while the vocabulary and the pairs grow.
    """
    draw, words = random.Random(copy), [word for word, _ in counts.most_common()][FIXED_WORDS:]
    groups = (words[start : start + NEIGHBOURS] for start in range(0, len(words), NEIGHBOURS))
    traded = [word for group in groups for word in draw.sample(group, len(group))]
    suffix = "".join(chr(ord("a") + digit) for digit in divmod(copy, 26))
    return {
        old: new + suffix if counts[new] < RARE and draw.random() < 0.5 else new
        for old, new in zip(words, traded, strict=True)
    }
