"""`static`: a table of token vectors learns to rank the corpus as an embedder and BM25 do."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from ...schemas.methods.retrieval import StaticSettings
from ...schemas.storage.paths import writable_folder
from ..encoders.sentences import SentenceEmbedder
from ..hub.checkpoint import WEIGHTS
from ..hub.embedder import Role
from ..job import Job
from ..neural.devices import choose_device, memory_advice
from .comparison import StartComparison
from .distillation import Distillation, distil, require_shorter
from .embedders import open_transformer
from .passages import training_passages
from .static_model import TABLE, StaticEmbedder, mean_rows
from .teacher import Teacher

TOKENS_AT_ONCE = 512


class TableStudent(Distillation):
    def __init__(self, tokenizer: Tokenizer, table: Tensor, settings: StaticSettings):
        super().__init__(settings, bank=None)
        self.table = nn.Parameter(table.clone())
        self._reader = StaticEmbedder(tokenizer, table)
        self._length = settings.length

    def vectors(self, texts: Sequence[str], role: Role) -> Tensor:
        return mean_rows(self.table, [ids[: self._length] for ids in self._reader.token_ids(texts)])


def train(job: Job[StaticSettings]) -> None:
    settings = job.settings
    torch.set_num_threads(job.threads)
    device = choose_device(job.compute, job.process_group.size)
    files = job.inputs["init"].local_files()
    with memory_advice(job.name):
        init = open_transformer(files, str(settings.init), device)
        require_shorter(job, init.config.vector_width)
        tokenizer = Tokenizer.from_str(init.tokenizer.tokenizer.to_str())
        passages = training_passages(job)
        teacher = Teacher(job, init, passages.texts)
        last = job.last_file(WEIGHTS)
        table = load_file(last)[TABLE] if last else _starting_table(init, passages.texts)
        build = partial(TableStudent, tokenizer, table, settings)
        trained, metrics, history = distil(job, build, passages, teacher, bank=None)
    if not job.process_group.is_rank_zero:
        return
    model = StaticEmbedder(tokenizer, trained.table.detach())
    if gain := StartComparison(job, init).gain_of(model):
        metrics["held_out_gain"] = gain._asdict()
    with writable_folder(job.out) as folder:
        model.write(folder)
    job.finish(metrics, history)


@torch.no_grad()
def _starting_table(embedder: SentenceEmbedder, passages: Sequence[str]) -> Tensor:
    """Each token's own embedding, whitened, at the length of its inverse document frequency."""
    cls, sep, _ = embedder.tokenizer.frame
    rows = [[cls, token, sep] for token in range(len(embedder.tokenizer))]
    blocks = (rows[start : start + TOKENS_AT_ONCE] for start in range(0, len(rows), TOKENS_AT_ONCE))
    embedder.encoder.eval()
    vectors = torch.cat([embedder.vectors(block, prompt=None).cpu() for block in blocks])
    whitened, _, _ = torch.linalg.svd(vectors - vectors.mean(dim=0), full_matrices=False)

    tokens = np.concatenate([np.unique(embedder.tokenizer.ids(text)) for text in passages])
    frequencies = np.bincount(tokens.astype(np.int64), minlength=len(rows))
    rarity = np.log((len(passages) + 1) / (frequencies + 0.5)).astype(np.float32)
    return F.normalize(whitened.contiguous()) * torch.from_numpy(rarity)[:, None]
