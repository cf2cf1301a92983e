import json
import os
import subprocess
import sys

from czsl_platform.cli.main import main
from tests.models.data.helpers import GRID, load, make_rows, make_tree, picture_bytes, snapshot, write, write_labels


def test_check_prints_one_json_value_with_the_counts(tmp_path, capsys):
    write_labels(tmp_path, make_rows(tmp_path))
    assert main(["data", "check", str(tmp_path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["states"], result["objects"]) == (3, 3)
    assert result["splits"]["val"] == {"images": 2, "seen_pairs": 1, "unseen_pairs": 1}


def test_check_lists_every_fault_and_exits_2(tmp_path, capsys):
    write_labels(tmp_path, make_rows(tmp_path) + [[f"{n}\x1b[2J.jpg", "red", "car", "train"] for n in range(30)])
    assert main(["data", "check", str(tmp_path)]) == 2
    printed = capsys.readouterr()
    assert printed.err.count("the file is missing") == 30
    assert "\x1b[2J" not in printed.err
    assert "32 S" in printed.out


def test_check_shows_names_as_text(tmp_path, capsys):
    make_tree(tmp_path, "[red]{} :{}:".format)
    assert main(["data", "check", str(tmp_path)]) == 0
    assert {"[red]old", ":dog:", "S", "V", "T"} <= set(capsys.readouterr().out.split())


def test_split_writes_the_split_that_a_run_would_make_and_overwrites_nothing(tmp_path, capsys):
    tree, table = make_tree(tmp_path / "tree", "{} {}".format, GRID), tmp_path / "split.csv"
    assert main(["data", "split", str(tree), "--out", str(table), "--seed", "3"]) == 0
    assert load(table).fingerprint == load(tree, split_seed=3).fingerprint
    before = snapshot(tmp_path)
    assert main(["data", "split", str(tree), "--out", str(table)]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert snapshot(tmp_path) == before


def test_get_checks_each_from_before_any_work(tmp_path, capsys):
    present = write_labels(tmp_path, [])
    assert main(["data", "get", "cgqa", "--from", str(present), "--from", str(tmp_path / "gone.zip")]) == 2
    assert "gone.zip" in capsys.readouterr().err


def test_a_value_out_of_range_names_its_flag(capsys):
    assert main(["data", "check", "demo", "--seen-share", "3"]) == 2
    assert "--seen-share" in capsys.readouterr().err


def test_help_and_checking_a_table_import_no_torch(tmp_path):
    write_labels(tmp_path, make_rows(tmp_path))
    script = (
        "import sys; from czsl_platform.cli.main import main\n"
        "codes = [main(['data', 'check', word]) for word in ('--help', '--jsn', sys.argv[1])]\n"
        "assert codes == [0, 2, 0] and 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def test_check_says_which_names_are_the_states_and_how_to_swap_them(tmp_path, capsys):
    assert main(["data", "check", str(make_tree(tmp_path, "{1}_{0}".format))]) == 0
    printed = capsys.readouterr().out
    assert "States: car, cup, dog\nObjects: old, red, wet" in printed
    assert "--folder-order object/state" in printed


def test_a_folder_whose_path_is_not_utf_8_is_checked_and_split(tmp_path):
    tree = make_tree(tmp_path / os.fsdecode(b"caf\xe9"), "{} {}".format)
    assert main(["data", "check", str(tree), "--json"]) == 0
    assert main(["data", "split", str(tree), "--out", str(tmp_path / "split.csv")]) == 0
    assert load(tmp_path / "split.csv").fingerprint == load(tree).fingerprint


def test_split_keeps_an_earlier_one(tmp_path):
    tree, old, new = make_tree(tmp_path / "tree", "{} {}".format), tmp_path / "old.csv", tmp_path / "new.csv"
    assert main(["data", "split", str(tree), "--out", str(old)]) == 0
    assert main(["data", "split", str(tree), "--keep", str(old), "--out", str(new), "--seed", "5"]) == 0
    assert load(new).fingerprint == load(old).fingerprint


def test_check_shows_the_long_tail_of_a_large_grid(tmp_path, capsys):
    pairs = [(f"colour{n % 31}", f"product{n}") for n in range(76)] + [("colour0", "product0")] * 11
    listed = [[write(tmp_path / f"{n}.ppm", picture_bytes(n)).name, *pair, "train"] for n, pair in enumerate(pairs)]
    main(["data", "check", str(write_labels(tmp_path, listed))])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert len(lines) < 35
    assert "76 of the 2,356 possible pairs have pictures." in lines
    assert {"states 31 0 30 1 2", "objects 76 75 0 1 1", "pairs 76 75 0 1 1"} <= set(lines)
    assert any(line.startswith("Commonest pairs: colour0 product0 (12), ") for line in lines)


def test_check_takes_any_columns_and_says_what_the_data_can_be_used_for(tmp_path, capsys):
    listed = [
        [row[0], "sl"[number % 2], ["a|b", "", "b", "?"][number % 4]] for number, row in enumerate(make_rows(tmp_path))
    ]
    table = write_labels(tmp_path, listed, ["path", "size", "tags"])
    flags = ["--label", "size", "--label", "tags", "--ordered", "size=s,l", "--empty", "none", "--unlabelled", "?"]
    assert main(["data", "check", str(table), *flags, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["pictures"], [use["possible"] for use in result["uses"].values()]) == (8, [True, False])
    assert result["columns"] == {
        "size": {"kind": "ordered", "names": {"s": 4, "l": 4}, "unknown": 0},
        "tags": {"kind": "set", "names": {"a": 2, "b": 4}, "unknown": 2},
    }


def test_data_that_cannot_be_split_into_unseen_pairs_has_no_fault(tmp_path, capsys):
    tree = make_tree(tmp_path, "{}___{}".format, [("red", "car"), ("old", "cup")])
    assert main(["data", "check", str(tree)]) == 0
    assert "cannot be split into unseen pairs" in capsys.readouterr().out
    assert main(["data", "split", str(tree), "--out", str(tmp_path / "split.csv")]) == 2
