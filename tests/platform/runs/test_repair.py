"""A run whose files have been damaged."""

import json
import shutil
from pathlib import Path

import pytest

import czsl
from czsl_models.errors import InputError
from czsl_models.io.files import pack
from czsl_platform import main
from czsl_platform.execution.pool import explaining_failures
from czsl_platform.runs.data import drop_if_damaged
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.opening import earlier_run, open_root
from czsl_platform.runs.repair import repair
from tests.damage import change_a_digit, cut_short, delete, zero_the_end
from tests.platform.commands import read_json, run_spec, trial

SPEC = run_spec("probe")
OF_A_MODEL = [
    ("weights.safetensors", zero_the_end),
    ("weights.safetensors", delete),
    ("model.json", change_a_digit),
    ("model.json", cut_short),
    ("model.json", delete),
]
OF_A_RECORD = [("trial.json", change_a_digit), ("trial.json", cut_short), ("trial.json", delete)]


def files(folder):
    return {
        name: content for name, content in pack(Path(folder)).items() if name not in (".lock", ".lease", "run.json")
    }


def test_a_resume_names_all_that_is_damaged_and_ends_as_the_run_did(finished, capsys):
    before, summary = files(finished.path), finished.summary()
    names = ["trials/0/weights.safetensors", "trials/1/weights.safetensors", "split.csv", "insights.json"]
    for name in names:
        zero_the_end(finished.path / name)
    assert main(["resume", "runs/run", "--in-process", "--storage", "none"]) == 0
    errors, after = capsys.readouterr().err, files(finished.path)
    assert [name for name in names if f"{finished.path / name} is damaged" not in errors] == []
    assert [f"trial {number} started" in errors for number in range(3)] == [False, True, False]
    assert [name for name in (*names, "best/weights.safetensors") if after[name] != before[name]] == []
    assert finished.summary().best == summary.best


@pytest.mark.parametrize(("name", "damage"), OF_A_MODEL)
def test_the_winners_trial_is_repaired_from_best_and_never_replaces_it(finished, caplog, name, damage):
    before = files(finished.path)
    damage(path := finished.path / "trials/0" / name)
    with pytest.raises(InputError, match=str(path)):
        finished.read_model(0)
    repair(finished, SPEC)
    assert (str(path) in caplog.text, files(finished.path)) == (True, before)


@pytest.mark.parametrize(("name", "damage"), OF_A_MODEL + OF_A_RECORD)
def test_a_trial_with_no_sound_copy_is_set_to_be_trained_again(finished, caplog, name, damage):
    params = finished.read_trial(1).params
    damage(path := finished.path / "trials/1" / name)
    repair(finished, SPEC)
    assert str(path) in caplog.text
    assert [(each.is_over, len(each.history)) for each in finished.read_trials()] == [(True, 2), (False, 0), (True, 2)]
    assert finished.read_trial(1).params == params


def test_without_a_summary_only_the_last_trials_lost_record_can_be_done_without(finished):
    finished.remove("summary.json")
    cut_short(finished.path / "trials/2/trial.json")
    repair(finished, SPEC)
    assert finished.trial_numbers() == [0, 1]
    cut_short(finished.path / "trials/0/trial.json")
    before = files(finished.path)
    with pytest.raises(InputError, match=r"trials/0/trial\.json is damaged"):
        repair(finished, SPEC)
    assert files(finished.path) == before


def test_a_damaged_checkpoint_or_result_is_named_and_removed(tmp_path, caplog):
    folder = RunFolder(tmp_path)
    folder.write_trial(trial(0, "interrupted"))
    paths = [
        folder.put(f"trials/0/{name}", b"{")
        for name in ("checkpoints/odd.safetensors", "results.json", "jackknife.json")
    ]
    repair(folder, SPEC)
    assert [(str(path) in caplog.text, path.exists()) for path in paths] == [(True, False)] * 3


def test_the_first_releases_winner_is_not_replaced_by_a_copy_that_differs(format_1):
    folder = RunFolder(format_1 / "sweep")
    before = files(folder.path)
    zero_the_end(weights := folder.path / "trials/0/weights.safetensors")
    with pytest.raises(InputError, match=f"{weights} should be equal"):
        repair(folder, SPEC)
    weights.unlink()
    repair(folder, SPEC)
    assert files(folder.path) == before


@pytest.mark.parametrize(
    ("name", "damage"),
    [("summary.json", change_a_digit), ("insights.json", change_a_digit), ("trials/1/trial.json", delete)],
)
def test_no_report_is_drawn_from_damaged_records(finished, capsys, name, damage):
    damage(finished.path / name)
    assert main(["report", "runs/run"]) == 2
    assert f"{finished.path / name} is damaged" in capsys.readouterr().err


def test_an_edited_run_json_gets_a_warning(finished, caplog):
    (finished.path / "run.json").write_text(json.dumps(finished.read("run.json") | {"storage": None}))
    with earlier_run("runs/run"):
        assert "run.json has been edited or is damaged" in caplog.text


@pytest.mark.parametrize("key", ["format_version", "kind", "subject", "config", "rows", "fingerprints"])
def test_a_spec_that_lacks_a_key_is_named(finished, capsys, key):
    spec = {
        name: value for name, value in read_json(finished.path / "spec.json").items() if name not in (key, "checksum")
    }
    (finished.path / "spec.json").write_text(json.dumps(spec))
    assert main(["resume", "runs/run", "--in-process", "--storage", "none", "--dry-run"]) == 2
    assert "spec.json is damaged" in capsys.readouterr().err


def test_a_resume_reads_the_spec_and_writes_the_config_anew(finished):
    config = read_json(finished.path / "config.json")
    assert "checksum" not in config
    cut_short(finished.path / "config.json")
    czsl.resume("runs/run", in_process=True, storage="none")
    assert read_json(finished.path / "config.json") == config


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((f"{place}/{name}", damage) for place in ("best", "trials/1") for name, damage in OF_A_MODEL),
        *((f"trials/1/{name}", damage) for name, damage in OF_A_RECORD),
        ("summary.json", change_a_digit),
        ("spec.json", cut_short),
        ("split.csv", cut_short),
    ],
)
def test_a_storages_damaged_file_is_repaired_from_the_folder(finished, caplog, name, damage):
    before = files(finished.path)
    damage(path := Path("storage/run", name).resolve())
    with earlier_run("runs/run"):
        assert files(finished.path) == files("storage/run") == before
    assert str(path) in caplog.text


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize(("name", "damage"), OF_A_MODEL + OF_A_RECORD[:2])
def test_a_folders_damaged_file_is_repaired_from_the_storage(finished, name, damage, is_later):
    before, info = files(finished.path), finished.read("run.json")
    finished.write("run.json", info | {"commands": info["commands"] + ["without the storage"] * is_later})
    damage(finished.path / "trials/1" / name)
    with earlier_run("runs/run"):
        assert files(finished.path) == files("storage/run") == before


def test_an_earlier_model_does_not_stand_in_for_a_damaged_later_one(finished):
    stored, info = RunFolder(Path("storage/run")), finished.read("run.json")
    stored.write("run.json", info | {"commands": [*info["commands"], "on another machine"]})
    stored.put_trial_files(1, stored.read_model(0))
    zero_the_end(stored.path / "trials/1/weights.safetensors")
    with earlier_run("runs/run") as folder, pytest.raises(InputError, match="is damaged"):
        folder.read_model(1)


@pytest.mark.parametrize("damage", [None, zero_the_end, cut_short, lambda path: path.write_bytes(b"")])
def test_a_damaged_archive_of_the_pictures_makes_way_for_a_new_one(finished, damage):
    (path,) = Path("storage/data").iterdir()
    if damage:
        damage(path)
    drop_if_damaged(open_root("storage") / "data" / path.name)
    assert path.exists() == (damage is None)


def test_a_path_that_is_not_utf8_is_refused_for_a_run_but_one_that_is_there_is_read(finished, small_flags, capsys):
    moved = shutil.copytree(finished.path, "caf\udce9")
    for words in (["--out", "n\udce9w"], ["--storage", "n\udce9w"], ["--tracking-uri", "sqlite:///n\udce9w.db"]):
        assert main(["train", "probe", *small_flags, *words]) == 2
    assert main(["resume", moved]) == 2
    assert capsys.readouterr().err.count("is not UTF-8, which MLflow and Ray need") == 4
    assert [path.name for path in Path().iterdir()] == [moved]
    assert czsl.open_run(moved).model.states


def test_a_lost_record_does_not_keep_a_resume_from_repairing_it(finished):
    cut_short(finished.path / "trials/1/trial.json")
    assert main(["resume", "runs/run", "--in-process", "--storage", "none", "--dry-run"]) == 0


def test_a_model_that_is_damaged_while_the_run_goes_on_is_named_without_a_traceback(finished):
    zero_the_end(path := finished.path / "trials/1/weights.safetensors")
    with pytest.raises(czsl.RunError, match=f"^{path} is damaged.*czsl resume"), explaining_failures():
        finished.read_model(1)


@pytest.mark.parametrize(("damage", "fault"), [(delete, "missing"), (cut_short, "damaged")])
def test_an_archive_that_is_needed_is_named(finished, tmp_path, monkeypatch, capsys, damage, fault):
    monkeypatch.setenv("CZSL_CACHE", str(tmp_path))
    for place in (finished, RunFolder(Path("storage/run"))):  # as on a machine that lacks the data
        place.write("run.json", place.read("run.json") | {"source": "/gone"})
        place.write("spec.json", place.read("spec.json") | {"config": place.spec().config | {"data": "/gone"}})
    (path,) = Path("storage/data").resolve().iterdir()
    damage(path)
    assert main(["resume", "runs/run", "--in-process"]) == 2
    assert f"{path} is {fault}" in capsys.readouterr().err
