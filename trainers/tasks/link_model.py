"""The published model of a `link` task, which is a fine-tuned model and a linker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from ...transforms.text.linking.linker import LinkedMention, Linker
from ...transforms.text.linking.spans import Span
from .heads.link import LinkHead
from .model import FineTunedModel, open_head


class LinkModel(FineTunedModel):
    linker: Linker

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> "LinkModel":
        files = {path.name: path for path in folder.iterdir()}
        model = cls(open_head(files, description, str(folder)))
        model.linker = cast(LinkHead, model.head).linker
        return model

    def link(self, text: str, spans: Sequence[Span] | None = None) -> list[LinkedMention]:
        return self.linker.link(text, spans)

    def predict(self, inputs: str | Mapping[str, Any] | Sequence[Any]) -> Any:
        if isinstance(inputs, str | Mapping):
            return self.predict([inputs])[0]
        texts = [self.example(entry)["text"] for entry in inputs]
        return [
            {"links": [link._asdict() for link in links if link.entity]}
            for links in self.linker.link_all(texts)
        ]
