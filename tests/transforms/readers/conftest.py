import pytest

from textmill.schemas.config.corpus import ReadOptions
from textmill.transforms.text.readers import Reader, stream


class Files:
    """Writes a file and reads it back."""

    def __init__(self, folder):
        self.folder, self.notes = folder, []

    def documents(self, name, content, block=stream.BLOCK_BYTES, **reading):
        path = self.folder / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(stream, "BLOCK_BYTES", block)
            documents = list(reader := Reader(str(path), ReadOptions(**reading)))
        self.notes = reader.notes
        return documents

    def rows(self, *arguments, **reading):
        documents = self.documents(*arguments, **reading)
        assert [document.detail for document in documents if document.dropped] == []
        return [(document.line, document.id, document.text.decode()) for document in documents]

    def texts(self, *arguments, **reading):
        return [text for _, _, text in self.rows(*arguments, **reading)]

    def faults(self, *arguments, **reading):
        documents = self.documents(*arguments, **reading)
        return "\n".join(f"line {d.line}: {d.detail}" for d in documents if d.dropped)


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("readers"))
