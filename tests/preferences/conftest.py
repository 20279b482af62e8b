import pytest
from PIL import Image

from exploregym.preferences import Study


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def snacks(write_file):
    return write_file("snacks.csv", "name,sugar\napple,1\nbun,2\ncake,3\ndate,4\neclair,5\nfudge,6\n")


@pytest.fixture
def study(snacks):
    return Study.create("snacks.study", snacks)


@pytest.fixture
def posters(write_file):
    for color in ("red", "green", "blue"):
        Image.new("RGB", (40, 30), color).save(f"{color}.png")
    return write_file("posters.csv", "name,picture\nRed,red.png\nGreen,green.png\nBlue,blue.png\n")
