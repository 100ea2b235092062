"""The faiss index in which a kNN-LM finds its nearest keys. A key's id is the token after it."""

import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...schemas.errors import TextmillError
from ...schemas.extras import require_extra

PROBED_CLUSTERS = 8
# On macOS, faiss and torch each bring an OpenMP runtime, and a process that starts both aborts.
NEEDS_SUBPROCESS = sys.platform == "darwin"


class KeyIndex:
    def __init__(self) -> None:
        import faiss

        self._faiss: Any = faiss
        self._index: Any = None

    def read(self, path: Path) -> None:
        self._index = self._faiss.read_index(str(path))
        self._index.nprobe = PROBED_CLUSTERS

    def write(self, path: Path) -> None:
        self._faiss.write_index(self._index, str(path))

    def cluster(self, sample: np.ndarray, clusters: int, seed: int, threads: int) -> None:
        """Starts an empty index. Keys are kept whole at half precision, so distances are exact."""
        self._faiss.omp_set_num_threads(threads)
        index = self._faiss.index_factory(sample.shape[1], f"IVF{clusters},SQfp16")
        index.by_residual = False
        index.nprobe = PROBED_CLUSTERS
        index.cp.min_points_per_centroid = 1
        index.cp.seed = seed % 2**31
        index.train(sample)
        self._index = index

    def add(self, keys: np.ndarray, tokens: np.ndarray) -> None:
        self._index.add_with_ids(keys, tokens)

    def search(self, keys: np.ndarray, neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns squared distances and tokens. A token is -1 where too few keys were found."""
        return self._index.search(keys, neighbors)

    def size(self) -> int:
        return self._index.ntotal


def new_index() -> KeyIndex:
    require_extra("knn", "faiss", "knn-lm")
    return cast(KeyIndex, _RemoteIndex()) if NEEDS_SUBPROCESS else KeyIndex()


class _RemoteIndex:
    """A proxy for a `KeyIndex` in a process without torch, which ends when its input does."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._lock = threading.Lock()
        weakref.finalize(self, self._process.communicate)

    def __getattr__(self, method: str) -> Callable[..., object]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> object:
        with self._lock:
            try:
                pickle.dump((method, arguments), self._process.stdin)
                self._process.stdin.flush()
                return pickle.load(self._process.stdout)
            except (EOFError, BrokenPipeError):
                raise TextmillError(
                    "The process of a knn-lm's index has ended. If memory ran out, lower most_keys."
                ) from None
            except BaseException:  # after Ctrl-C, the next call would get this one's answer
                self._process.kill()
                raise


def _serve() -> None:
    index = KeyIndex()
    while sys.stdin.buffer.peek(1):  # pyright: ignore[reportAttributeAccessIssue]
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(index, method)(*arguments), sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    _serve()
