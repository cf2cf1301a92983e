import shutil
from types import SimpleNamespace

import pytest

NAMES = "Colour,Size (ordered),Marks (set)\nblue,small,hole\ngreen,medium,scratch\nred,large,stain\n"


@pytest.fixture
def unlabelled(taggers, tmp_path, monkeypatch):
    """In the current folder, `photos/` with 60 loose pictures, and `names.csv`. `truth` has each file's labels."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    (tmp_path / "names.csv").write_text(NAMES)
    table, truth = taggers.later, {}
    for row, path in enumerate(table.pictures.paths):
        shutil.copy(path, tmp_path / "photos")
        truth[f"photos/{path.name}"] = [
            [column.names[value] for value in column.values[row]] for column in table.columns
        ]
    return SimpleNamespace(truth=truth, table=tmp_path / "photos-labels.csv")
