import pytest
import torch

from textmill.trainers.language.kglm import entity_softmax


@pytest.fixture
def inputs(monkeypatch):
    monkeypatch.setattr(entity_softmax, "BLOCK_ENTITIES", 16)
    generator = torch.Generator().manual_seed(0)
    queries, vectors = (torch.randn(rows, 4, generator=generator) for rows in (5, 70))
    return queries, vectors, (queries @ vectors.T).logsumexp(dim=1)


def test_blocks_sum_to_the_whole(inputs):
    queries, vectors, expected = inputs

    torch.testing.assert_close(entity_softmax.log_partition(queries, vectors), expected)


def test_the_samples_of_successive_steps_average_to_the_whole(inputs):
    queries, vectors, expected = inputs
    answers = torch.tensor([0, 3, 3, 41, 69])

    estimates = [
        entity_softmax.sampled_log_partition(queries, vectors, answers, step)
        for step in range(7, 12)  # 70 entities make five samples.
    ]

    torch.testing.assert_close(torch.stack(estimates).exp().mean(dim=0).log(), expected)
