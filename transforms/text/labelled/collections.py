"""Joins the files of a retrieval task into its documents, and the judged queries of each split.

An example is a query's `text`, and under `relevant` the grade of each document that answers it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from ....schemas.config.labels import RetrievalFiles
from ....schemas.errors import TextmillError
from .examples import files_of, open_labelled
from .files import Example, LabelledFile, Remarks
from .formats import judgements

T = TypeVar("T")
IsExcluded = Callable[[str, str], bool]  # of a document's id and text


def nothing_excluded(id: str, text: str) -> bool:
    return False


def corpus_forms(text: str) -> set[str]:
    """The texts that a document may have in the corpus, which may be read without the titles."""
    return {text, text.partition("\n\n")[2] or text}


class Collection:
    """`documents` has each text by its id. It grows by the answers of the splits that are read."""

    def __init__(self, settings: RetrievalFiles, remarks: Remarks, is_excluded: IsExcluded):
        self._settings = settings
        self._remarks = remarks
        documents = self._texts_by_id(settings.corpus, judgements.read_documents, "document")
        self.documents = {id: text for id, text in documents.items() if not is_excluded(id, text)}
        self._excluded_texts = {documents[id] for id in documents.keys() - self.documents}
        self._is_excluded = is_excluded
        self._queries = self._texts_by_id(settings.queries, judgements.read_queries, "query")
        self._ids_by_text = {text: id for id, text in self.documents.items()}

    def read_split(self, paths: Sequence[str]) -> list[Example]:
        read = self._judged_queries if self._settings.queries else self._answered_questions
        examples = read(paths)
        ids = [id for example in examples for id in example["relevant"]]
        if not ids:
            raise TextmillError(f"No query in {', '.join(paths)} has a relevant document.")
        self._require_some_known(ids, self.documents, "document", paths)
        return examples

    def _judged_queries(self, paths: Sequence[str]) -> list[Example]:
        grades: dict[str, dict[str, int]] = {}
        for file, (query, document, grade) in self._read(paths, judgements.read_judgements):
            if grades.setdefault(query, {}).setdefault(document, grade) != grade:
                raise TextmillError(
                    f"{file.location}: the document {document!r} has another grade for the query "
                    f"{query!r} further up. Keep one."
                )
            if not self._queries.get(query):
                file.count_flaw("Left out, judgements of a query that is missing or empty")
            elif grade:
                self._count_if_missing(document, file)
        self._require_some_known(list(grades), self._queries, "query", paths)

        examples = []
        for query in filter(self._queries.get, grades):
            if relevant := {document: grade for document, grade in grades[query].items() if grade}:
                examples.append({"id": query, "text": self._queries[query], "relevant": relevant})
            else:
                self._remarks.count("Left out, queries with no relevant document", paths[0])
        return examples

    def _answered_questions(self, paths: Sequence[str]) -> list[Example]:
        read = partial(judgements.read_answered_questions, has_corpus=bool(self._settings.corpus))
        relevant: dict[str, dict[str, int]] = {}
        for file, (question, answer, is_id) in self._read(paths, read):
            if not is_id and (answer in self._excluded_texts or self._is_excluded("", answer)):
                file.count_flaw("Left out, with an answer that is excluded")
                continue
            document = answer if is_id else self._id_of(answer, file)
            self._count_if_missing(document, file)
            relevant.setdefault(question, {})[document] = 1
        return [{"text": question, "relevant": grades} for question, grades in relevant.items()]

    def _id_of(self, answer: str, file: LabelledFile) -> str:
        """An answer that is no document yet becomes one."""
        if answer not in self._ids_by_text:
            if self._settings.corpus:
                file.count_flaw("Answers that the corpus lacks, and that were added to it")
            id = f"answer {len(self.documents) + 1}"
            self._ids_by_text[answer] = id
            self.documents[id] = answer
        return self._ids_by_text[answer]

    def _count_if_missing(self, document: str, file: LabelledFile) -> None:
        if document not in self.documents:
            file.count_flaw("Relevant documents that the corpus lacks, and that count as missed")

    def _require_some_known(
        self, ids: list[str], known: dict[str, str], noun: str, paths: Sequence[str]
    ) -> None:
        if ids and not any(id in known for id in ids):
            raise TextmillError(
                f"The ids in {', '.join(paths)} name no {noun} of the task. The first there is "
                f"{ids[0]!r}, and the first {noun} is {next(iter(known), '')!r}. Check columns."
            )

    def _texts_by_id(
        self,
        paths: Sequence[str],
        read: Callable[[LabelledFile], Iterable[tuple[str, str]]],
        noun: str,
    ) -> dict[str, str]:
        texts: dict[str, str] = {}
        for file, (id, text) in self._read(paths, read):
            if texts.setdefault(id, text) != text:
                raise TextmillError(
                    f"{file.location}: another {noun} has the id {id!r} too. Give each its own."
                )
        if paths and not texts:
            raise TextmillError(f"There is no {noun} in {', '.join(paths)}.")
        return texts

    def _read(
        self, paths: Sequence[str], read: Callable[[LabelledFile], Iterable[T]]
    ) -> Iterator[tuple[LabelledFile, T]]:
        """Each record comes with its file, whose `location` is then that of the record."""
        for path in files_of(paths):
            file = open_labelled(path, self._settings, self._remarks, labelled=True)
            with file.locating_errors():
                for record in read(file):
                    yield file, record
