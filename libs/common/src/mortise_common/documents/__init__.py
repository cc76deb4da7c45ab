"""Reads the files that people write: JSON or YAML in any Unicode encoding, with each mistake named by file and line.

Whatever the notation, the value is JSON's: keys are strings in the order written, and no number is rounded.
`fields.validated` checks a document against a pydantic model. It is not imported here, as pydantic is slow to import.
"""

from mortise_common.documents.document import Document, FileError, Location, dotted, likely
from mortise_common.documents.json_text import dump_json, parse_json
from mortise_common.documents.reading import decode, only_document, parse_documents, read_documents, read_text

__all__ = [
    "Document",
    "FileError",
    "Location",
    "decode",
    "dotted",
    "dump_json",
    "likely",
    "only_document",
    "parse_documents",
    "parse_json",
    "read_documents",
    "read_text",
]
