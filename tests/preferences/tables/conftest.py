from itertools import count

import pytest

from exploregym.preferences import Study


@pytest.fixture
def write_table(tmp_path):
    def write_table(content, file_name="items.csv"):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_table


@pytest.fixture
def create_study(tmp_path, write_table):
    """Create a study from a file's content (str or bytes), or from any other source of items."""
    indices = count()

    def create_study(source, file_name="items.csv", **options):
        source = write_table(source, file_name) if isinstance(source, str | bytes) else source
        return Study.create(tmp_path / f"{next(indices)}.study", source, **{"text_model": "tfidf"} | options)

    return create_study
