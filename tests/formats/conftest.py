import pytest


@pytest.fixture
def file(tmp_path):
    """The path of a new file with this content."""

    def write(content, name="file.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
