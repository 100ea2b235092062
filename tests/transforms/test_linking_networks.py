"""How `LinkMentions` is handed the networks that its settings name."""

import numpy as np
import pytest

from helpers import write_jsonl
from textmill.schemas import Corpus, Part, TextmillError
from textmill.schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from textmill.schemas.config.knowledge import Knowledge
from textmill.transforms import LinkMentions, ReadDocuments, ReadEntities, Store
from textmill.transforms.engine.pool import Pool
from textmill.transforms.text.linking.spans import MentionSpans


@pytest.mark.parametrize(
    ("keys", "argument"),
    [({"tagger": "a/tagger"}, "open_tagger"), ({"rerank": "m"}, "open_reranker")],
)
def test_a_network_that_cannot_be_opened_is_refused(tmp_path, keys, argument):
    with pytest.raises(TextmillError, match=argument):
        LinkMentions(Knowledge(**keys), Store(tmp_path))


def test_a_tagger_is_opened_by_the_function_that_is_given_and_that_is_in_no_key(tmp_path):
    (tmp_path / "entities.csv").write_text("id,name\nyork,York\n")
    source = write_jsonl(tmp_path / "texts.jsonl", ["Greenpeace met in York."])
    settings = Knowledge(entities=str(tmp_path / "entities.csv"), tagger="a/tagger")
    store = Store(tmp_path / "store")
    documents = Pool(1).run(ReadDocuments(Corpus(sources=[str(source)], validation=0), store))
    entities = Pool(1).run(ReadEntities(settings, store))
    checkpoint = Part(source="a checkpoint")

    def open_tagger(part):
        assert part.source == "a checkpoint"
        span = (0, 0, len("Greenpeace"), NO_ENTITY, MentionKind.NAME)
        return lambda _texts: MentionSpans(*(np.array([value]) for value in span))

    def refuse_to_open(_part):
        raise AssertionError("The cached mentions should have been used.")

    for opener in (open_tagger, refuse_to_open):
        stage = LinkMentions(settings, store, open_tagger=opener)
        _, partition = Pool(1).run(stage, documents, entities, [checkpoint])

        assert partition.table("linked")["kind"].to_pylist() == [
            MentionKind.NAME,
            MentionKind.ALIAS,
        ]
