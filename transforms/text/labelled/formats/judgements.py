"""Reads the files of a retrieval task: documents, queries, judgements, and answered questions."""

from collections.abc import Iterator
from typing import NamedTuple

from ...readers.records import JsonObject
from ..files import Example, LabelledFile
from ..words import TEXT_COLUMNS, text_at

# The columns of a table without a header are named by their numbers.
_DOCUMENT_IDS = ("doc_id", "docid", "document_id", "corpus-id", "corpus_id", "docno", "pid")
_QUERY_IDS = ("query-id", "query_id", "queryid", "qid")
_DOCUMENT_TEXTS = (*TEXT_COLUMNS, "contents", "passage", "document", "abstract", "answer", "2")
_QUESTIONS = ("question", "query", "anchor")
_ANSWERS = ("answer", "positive", "passage", "document", "context", "response")
_GRADES = ("score", "relevance", "grade", "rel", "label")


class Judgement(NamedTuple):
    query: str  # an id
    document: str  # an id
    grade: int  # 0 if it is not relevant


class AnsweredQuestion(NamedTuple):
    question: str
    answer: str  # a document's text, or its id
    is_id: bool


def read_documents(file: LabelledFile) -> Iterator[tuple[str, str]]:
    """Yields each id and text. A title stands on a line of its own before the text."""
    id_column = file.column("id", ("_id", "id", *_DOCUMENT_IDS, "1"))
    title_column = file.column("title", ["title"], required=False)
    text_column = file.column("text", _DOCUMENT_TEXTS)
    for fields in file.iter_fields():
        parts = (text_at(fields, column).strip() for column in (title_column, text_column))
        yield _id_at(fields, id_column), "\n\n".join(filter(None, parts))


def read_queries(file: LabelledFile) -> Iterator[tuple[str, str]]:
    id_column = file.column("query_id", ("_id", "id", *_QUERY_IDS, "1"))
    text_column = file.column("query", ("text", *_QUESTIONS, "title", "2"))
    for fields in file.iter_fields():
        yield _id_at(fields, id_column), text_at(fields, text_column).strip()


def read_unjudged(file: LabelledFile) -> Iterator[Example]:
    """The queries of a file that is given to `textmill predict`."""
    column = file.column("query", ("text", *_QUESTIONS, "2"))
    for fields in file.iter_fields():
        yield {"text": text_at(fields, column)}


def read_judgements(file: LabelledFile) -> Iterator[Judgement]:
    """Reads TREC's `query iteration document grade`, or a table such as BEIR's."""
    if _is_trec(file):
        for line in filter(str.strip, file.iter_lines()):
            fields = line.split()
            if len(fields) != 4:
                raise ValueError("a judgement needs a query, an iteration, a document and a grade.")
            yield Judgement(fields[0], fields[2], _grade(fields[3]))
        return
    query_column = file.column("judged_query", (*_QUERY_IDS, "query", "1"))
    document_column = file.column("judged_document", (*_DOCUMENT_IDS, "document", "2"))
    has_other_columns = any(len(record.fields) > 2 for record in file.records)
    grade_column = file.column("grade", (*_GRADES, "3"), required=has_other_columns)
    if not grade_column:
        file.note("The judgements have no grades, so each counts as relevant.")
    for fields in file.iter_fields():
        grade = _grade(text_at(fields, grade_column)) if grade_column else 1
        yield Judgement(_id_at(fields, query_column), _id_at(fields, document_column), grade)


def read_answered_questions(file: LabelledFile, has_corpus: bool) -> Iterator[AnsweredQuestion]:
    """With a corpus, a row may name its answer by a document's id."""
    if _is_trec(file) or file.column("judged_query", _QUERY_IDS[:1], required=False):
        raise ValueError("these judgements have only the queries' ids. Name their file in queries.")
    question_column = file.column("question", (*_QUESTIONS, "1"))
    id_column = file.column("judged_document", _DOCUMENT_IDS, required=False)
    is_id = bool(has_corpus and id_column)
    answer_column = id_column if is_id else file.column("answer", (*_ANSWERS, "2"))
    for fields in file.iter_fields():
        question = text_at(fields, question_column).strip()
        answer = text_at(fields, answer_column).strip()
        if question and answer:
            yield AnsweredQuestion(question, answer, is_id)
        else:
            file.count_flaw("Left out, with no question or no answer")


def _is_trec(file: LabelledFile) -> bool:
    """Its second field is the iteration, which is `0` or `Q0`."""
    if file.is_columnar:
        return False
    first = next(filter(str.strip, file.lines), "").split()
    return len(first) == 4 and first[1] in ("0", "Q0") and first[3].lstrip("-").isdecimal()


def _id_at(fields: JsonObject, column: str | None) -> str:
    if id := text_at(fields, column).strip():
        return id
    raise ValueError(f"the id in {column} is empty.")


def _grade(written: str) -> int:
    """TREC marks junk with negative grades, which count as 0."""
    try:
        grade = float(written)
    except ValueError:
        grade = 0.5
    if not grade.is_integer():
        raise ValueError(f"a grade must be a whole number, and not {written[:50]!r}.")
    return max(0, int(grade))
