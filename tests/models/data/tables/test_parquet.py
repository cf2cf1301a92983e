import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from czsl_models.data import size_limits
from czsl_models.errors import InputError
from tests.models.data.helpers import PAIRS, load, snapshot

pytestmark = pytest.mark.usefixtures("cache")
STATES = ["wet", "red", "old"]


@pytest.fixture
def shards(tmp_path, rows):
    """As Hugging Face writes them: with the pictures inside, and with states as numbers."""
    (tmp_path / "set/data").mkdir(parents=True)
    features = json.dumps({"info": {"features": {"state": {"names": STATES, "_type": "ClassLabel"}}}})
    for name in PAIRS:
        records = [
            {
                "image": {"bytes": (tmp_path / path).read_bytes(), "path": "../../a.ppm"},
                "state": STATES.index(state),
                "object": obj,
            }
            for path, state, obj, split in rows
            if split == name
        ]
        table = pa.Table.from_pylist(records, metadata={"huggingface": features})
        parquet.write_table(table, tmp_path / f"set/data/{name}-00000-of-00001.parquet")
    return tmp_path / "set"


def test_embedded_pictures_are_read_through_the_cache(shards, clean, cache):
    before, dataset = snapshot(shards), load(shards)
    assert dataset.fingerprint == clean
    assert all(path.resolve().is_relative_to(cache / "embedded") for path in dataset.splits["train"].paths)
    assert snapshot(shards) == before
    dataset.splits["train"].paths[0].write_bytes(b"damaged")
    assert load(shards).fingerprint == clean


def test_a_column_of_plain_bytes_holds_pictures_too(tmp_path, rows, clean):
    records = [dict(zip(("image", "state", "object", "split"), row, strict=True)) for row in rows]
    embedded = [record | {"image": (tmp_path / record["image"]).read_bytes()} for record in records]
    parquet.write_table(pa.Table.from_pylist(embedded), tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet").fingerprint == clean
    parquet.write_table(pa.Table.from_pylist([embedded[0] | {"image": b"<html>"}, *embedded]), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"row 1: .*not in a known format"):
        load(tmp_path / "a.parquet")


@pytest.mark.parametrize("limit", ["PICTURE_BYTES", "ARCHIVE_BYTES", "ROWS"])
def test_embedded_pictures_past_a_limit_are_refused_and_not_written(shards, cache, monkeypatch, limit):
    monkeypatch.setattr(size_limits, limit, 1)
    with pytest.raises(InputError, match="limit of 1 "):
        load(shards)
    assert not list(cache.rglob("a.ppm*"))
