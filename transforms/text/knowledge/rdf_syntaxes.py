"""Tells RDF's syntaxes apart, and reads any of them as triples."""

import re
from collections.abc import Iterator
from itertools import chain
from xml.parsers import expat

from ..readers.decoding import UnreadableError, as_file
from ..readers.records import RecordError
from ..readers.registry import suffix_of
from .rdf import BLANK_NODE, Triple, has_only_ntriples, read_ntriples
from .records import KnowledgeFile

# Each syntax is known by its usual extension.
NTRIPLES = "nt"
_BY_SUFFIX = {".ttl": "ttl", ".trig": "trig", ".nq": "nq", ".n3": "n3", ".jsonld": "jsonld"}

_NTRIPLES = re.compile(rb"(\s*#[^\n]*\n)*\s*(<[^<>\s]*>|_:\S+)\s*<[^<>\s]*>[^\n]*\.[ \t]*(\n|#|$)")
_TURTLE = re.compile(rb"(?i)(\s*#[^\n]*\n)*\s*@?(prefix|base)\s+\S*\s*<")
_XML = re.compile(rb"\s*<(\?xml|rdf|!DOCTYPE|!--)")
_XML_DECLARATION = re.compile(rb"\A\s*<\?xml[^>]*>")
_OTHER_OWL = re.compile(
    rb"(?m)^\s*(<Ontology\s[^>]*\bontologyIRI=|<Prefix\s+name=|(Prefix|Ontology)(\(|:)[^<\n]*<http)"
)
# Relative IRIs are resolved against this, so that ids do not depend on where the file lies.
_BASE_IRI = "file:///"


def rdf_syntax(file: KnowledgeFile) -> str | None:
    """None if the file is not RDF."""
    # JSON-LD whose columns are mapped is meant as a table.
    by_suffix = None if file.table.columns else _BY_SUFFIX.get(suffix_of(file.path))
    # Some dumps, such as DBpedia's, are N-Triples in files that are named as Turtle.
    if _NTRIPLES.match(file.head) and (not by_suffix or has_only_ntriples(file.head)):
        return NTRIPLES
    if by_suffix or _TURTLE.match(file.head):
        return by_suffix or "ttl"
    is_xml = _XML.match(file.head)
    if _OTHER_OWL.search(file.head) if is_xml else _OTHER_OWL.match(file.head):
        raise UnreadableError(
            "OWL is read as RDF, and not in its XML, functional or Manchester syntax. Save it as "
            "RDF/XML or Turtle, with Protégé or `robot convert`."
        )
    if is_xml and b"/22-rdf-syntax-ns#" not in file.head:
        raise UnreadableError("this XML is not RDF. Export it as SKOS, OWL, OBO or a table.")
    return "rdf" if is_xml else None


def read_triples(file: KnowledgeFile) -> Iterator[Triple]:
    syntax = rdf_syntax(file)
    return read_ntriples(file) if syntax in (NTRIPLES, None) else _parse(file, syntax)


def _parse(file: KnowledgeFile, syntax: str) -> Iterator[Triple]:
    """pyoxigraph fetches nothing. It does not say on which line a triple is, so all have line 0."""
    import pyoxigraph as ox

    def text_of(node: object) -> str:
        # A quoted triple has no id either. A blank node's label differs on each reading.
        if isinstance(node, ox.NamedNode):
            return node.value
        return str(node) if isinstance(node, ox.BlankNode) else BLANK_NODE

    rdf_format = ox.RdfFormat.from_extension(syntax)
    blocks = _checked_xml(file.text_blocks()) if syntax == "rdf" else file.text_blocks()
    stream = as_file(blocks)
    try:
        for quad in ox.parse(stream, rdf_format, base_iri=_BASE_IRI, lenient=True):
            head = text_of(quad.subject)
            tail = quad.object
            if isinstance(tail, ox.Literal):
                language = (tail.language or "").lower()
                yield Triple(head, quad.predicate.value, tail.value.strip(), 0, language)
            else:
                yield Triple(head, quad.predicate.value, text_of(tail), 0)
    except SyntaxError as error:
        if "remote context" in error.msg:
            raise UnreadableError("its context is not fetched. Put it into the file.") from None
        reason = f"not valid {rdf_format and rdf_format.name} ({error.msg}). Mend the file."
        if error.lineno:
            raise RecordError(error.lineno, reason) from None
        raise UnreadableError(reason) from None


def _checked_xml(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """pyoxigraph would accept a file that is cut off between two tags."""
    # The text is UTF-8 by now, whatever encoding it declares.
    first_block = _XML_DECLARATION.sub(b"", next(blocks))
    parser = expat.ParserCreate()
    try:
        for block in chain([first_block], blocks):
            parser.Parse(block)
            yield block
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise RecordError(
            error.lineno, f"the XML is cut off or damaged ({cause}). Replace the file."
        ) from None
