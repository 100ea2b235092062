"""The model of a retrieval task: an embedder, with the task's documents and their vectors."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas.errors import TextmillError
from ...transforms.text.labelled.files import Example
from .heads.retrieval import Retriever
from .metrics.rankings import TOP
from .model import FineTunedModel


class RetrievalModel(FineTunedModel):
    head: Retriever  # pyright: ignore[reportIncompatibleVariableOverride]

    def predict(self, inputs: str | Mapping[str, Any] | Sequence[Any]) -> Any:
        """The best `documents` by the embedder alone, each with its `id`, `score` and `text`."""
        if isinstance(inputs, str | Mapping):
            return self.predict([inputs])[0]
        head = self.head
        queries = [self.example(entry)["text"] for entry in inputs]
        predictions = []
        for rows, scores in head.index.rank(queries, TOP, "model"):
            documents = [
                {"id": head.document_ids[row], "score": score, "text": head.index.texts[row]}
                for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
            ]
            predictions.append({"documents": documents})
        return predictions

    def read(self, *arguments: Any, **options: Any) -> list[Example]:
        raise TextmillError(
            "Judgements are scored together with their queries and documents. Name them as the "
            "`test` of the retrieval task, and run its recipe."
        )
