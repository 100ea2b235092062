"""Applies `corpus.steps` to a document as it is parsed, so its earlier text is never stored."""

from dataclasses import replace

from ...schemas.arrow.tables import Split
from ..text.cleaning.normalization import normalised
from ..text.cleaning.steps import TextSteps
from ..text.readers.formats import Document, WikiLink

CONTEXT_CHARACTERS = 12  # beside a link's text, by which the link is found again


def with_steps(document: Document, steps: TextSteps, form: str, name: str) -> Document:
    """`form` is the corpus's normal form, and `name` is what an error calls the document."""
    if document.dropped:  # its text has not been through the steps, so it is not kept
        return replace(document, text=b"")
    if not document.text:
        return document
    before = document.text.decode()
    after, dropped_by = steps.apply(before, name)
    if dropped_by:
        detail = f"by the step {dropped_by}"
        return Document(document.line, document.id, b"", Split.FILTERED, detail)
    if after == before:
        return document
    text = after.encode() if after.strip() else b""
    if form != "NONE":
        text = normalised(text, form)
    page = document.page
    if page:
        page = replace(page, links=_moved_links(page.links, before, text.decode()))
    return replace(document, text=text, page=page)


def _moved_links(links: list[WikiLink], before: str, after: str) -> list[WikiLink]:
    """A link is kept if its text still stands beside what came before it or after it."""
    moved = []
    position = 0
    for start, end, target in links:
        left = before[max(0, start - CONTEXT_CHARACTERS) : start]
        anchor = before[start:end]
        right = before[end : end + CONTEXT_CHARACTERS]
        for head, tail in ((left, right), (left, ""), ("", right)):
            if not head and not tail:
                continue
            match_start = after.find(head + anchor + tail, max(0, position - len(head)))
            if match_start >= 0:
                position = match_start + len(head) + len(anchor)
                moved.append(WikiLink(position - len(anchor), position, target))
                break
    return moved
