from itertools import product
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from czsl_models.data.config import DataConfig, ShareConfig
from czsl_models.data.dataset import SPLITS
from czsl_models.data.findings import Findings
from czsl_models.data.listing import PictureRow
from czsl_models.data.splits.extend import extend_split
from czsl_models.data.splits.splitter import make_split
from czsl_models.errors import InputError
from tests.models.data.helpers import cases, make_tree, picture_bytes, split_anew, write, write_labels

PAIRS = list(product("abcd", "wxyz"))


def rows_of(pairs, start=0):
    return [PictureRow("", Path(str(n)), pair, digest=str(n)) for n, pair in enumerate(pairs, start)]


def unseen(rows):
    train = {row.pair for row in rows if row.split == "train"}
    return {(row.pair, row.split) for row in rows if row.pair not in train}


def extend(old, new, seed=0):
    findings = Findings()
    return extend_split([row._replace(split=None) for row in old + new], old, ShareConfig(), seed, findings), findings


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.data(), st.integers(0, 99))
def test_old_pictures_and_pairs_stay_and_a_group_is_whole_or_named(data, seed):
    groups = st.sampled_from(["", "", "", "", *"ghijklmn"])
    try:
        old = make_split([row._replace(group=data.draw(groups)) for row in rows_of(PAIRS * 3)], ShareConfig(), seed)
    except InputError:
        assume(False)
    pairs = data.draw(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("vwxyz")), max_size=40))
    rows, findings = extend(old, [row._replace(group=data.draw(groups)) for row in rows_of(pairs, 100)], seed)
    assert rows[: len(old)] == old
    assert {each for each in unseen(rows) if each[0] in PAIRS} == unseen(old)
    broken = {
        one.group for one, other in product(rows, rows) if one.group == other.group != "" and one.split != other.split
    }
    assert {case.partition(":")[0] for case in cases(findings.warnings, "cannot stay whole")} == broken


def test_new_pictures_and_pairs_are_shared_out_as_usual():
    old = make_split(rows_of(PAIRS * 10), ShareConfig(), 0)
    rows, _ = extend(old, rows_of(PAIRS * 10 + list(product("efg", "wxyz")) * 20, 1000))
    seen = next(row.pair for row in old if row.split == "train")
    assert [sum((row.pair, row.split) == (seen, name) for row in rows) for name in SPLITS] == [14, 3, 3]
    assert sorted(split for _, split in unseen(rows) - unseen(old)) == ["test", "test", "val", "val"]
    assert {row.pair[0] for row in rows if row.split == "train"} == set("abcdefg")


def test_a_new_picture_follows_its_group():
    old = make_split([row._replace(group=row.digest) for row in rows_of(PAIRS * 5)], ShareConfig(), 0)
    rows, _ = extend(old, [row._replace(path=Path(f"+{row.path}"), digest=f"+{row.digest}") for row in old])
    assert [row.split for row in rows] == [row.split for row in old] * 2


def test_old_pictures_are_known_by_their_bytes_when_they_have_moved(tmp_path):
    tree = make_tree(tmp_path / "old", "{} {}".format)
    old = split_anew(DataConfig(data=str(tree)), tmp_path / "old.csv").dataset
    for number, path in enumerate(sorted(tree.rename(tmp_path / "new").glob("*/*"))):
        path.rename(path.with_name(f"moved {number}.ppm"))
        write(path, picture_bytes(1000 + number))
    new = split_anew(DataConfig(data=str(tmp_path / "new")), tmp_path / "new.csv", tmp_path / "old.csv").dataset
    assert new.vocabulary == old.vocabulary
    assert sum(map(len, new.splits.values())) == 72
    assert all(set(old.splits[name].digests) < set(new.splits[name].digests) for name in SPLITS)


def test_a_table_with_no_digests_is_kept_if_its_pictures_are_there(tmp_path, rows, clean):
    old = write_labels(tmp_path, rows)
    assert split_anew(DataConfig(data=str(old)), tmp_path / "a.csv", old).dataset.fingerprint == clean
    (tmp_path / rows[0][0]).unlink()
    with pytest.raises(InputError, match=r"(?s)--keep .*line 2: .*missing"):
        split_anew(DataConfig(data=str(old)), tmp_path / "b.csv", old)
    with pytest.raises(InputError, match="it has no split"):
        split_anew(DataConfig(data=str(old)), tmp_path / "b.csv", write_labels(tmp_path, [r[:3] for r in rows]))
