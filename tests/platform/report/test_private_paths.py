import json
import shlex
import shutil

import pytest

import czsl
from czsl_platform.cli.main import main
from czsl_platform.report.private_paths import cut_in_code, cut_in_prose


@pytest.mark.parametrize("folder", ["/home/ann/", "/home/ann/My Work/", "/home/ann/Ann's, (old)/", "C:\\Users\\a b\\"])
@pytest.mark.parametrize("before", ["", "local-dir:", "--data=", "backbone=local-dir:", "sqlite:///"])
def test_a_path_in_a_command_or_a_config_keeps_only_its_last_name(folder, before):
    words = ["czsl", "fit", f"{before}{folder}photos/", "new/red", "s3://bucket/runs", f"{folder}run"]
    short = ["czsl", "fit", f"{before}photos/", "new/red", "s3://bucket/runs", "run"]
    assert shlex.split(cut_in_code(shlex.join(words))) == short
    assert json.loads(cut_in_code(json.dumps(words))) == short


@pytest.mark.parametrize("text", ["black/white", "red / blue / green", "1/2 and 3/4", "closed/auc_exact", "'/' or '/'"])
def test_other_slashes_stay(text):
    assert cut_in_prose(f"a {text}") == f"a {text}"


def test_no_part_of_a_fits_report_names_a_folder_above_its_files(small_flags, data, clip, tmp_path):
    home = tmp_path / "private home"
    shutil.copytree(data, home / "photos")
    shutil.copytree(clip.removeprefix("local-dir:"), home / "clip")
    flags = [*small_flags[5:], "--backbone", f"local-dir:{home}/clip", "--folds", "3", "--out", f"{home}/run"]
    assert main(["fit", f"{home}/photos", "gda", *flags]) == 0
    assert main(["report", f"{home}/run", "--export", "exports"]) == 0
    run = czsl.open_run(home / "run")
    assert run.summary["fit"]["suspects"]
    files = [run.report, *(home / "run").glob("results.*"), *(tmp_path / "exports").iterdir()]
    assert [file.name for file in files if b"private home" in file.read_bytes()] == []
    assert str(tmp_path.parent) not in run.report.read_text()
    assert "local-dir:clip" in run.report.read_text()
