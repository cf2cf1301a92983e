import json
import os
import shutil
import subprocess
import sys

import pytest

from czsl_platform.cli import sweep
from czsl_platform.cli.main import main
from czsl_platform.cli.options import parse_options
from czsl_platform.runs.config import SweepConfig
from tests.platform.commands import CHECKOUT


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(capsys, *argv):
    assert main(list(map(str, argv))) == 2
    output, errors = capsys.readouterr()
    assert output == ""
    return errors


def test_flags_beat_the_file_which_beats_the_defaults(tmp_path):
    (tmp_path / "mine.yaml").write_text("epochs: 7\nmodel: {rank: 16, top_k: 4}\ntrain:\n  learning_rate: 1e-5\n")
    flags = ["--model.rank=32", "--config", "mine.yaml", "--model.no-intra-modal"]
    options, given = parse_options(SweepConfig, "", "eva", flags)
    run = options.run
    assert (run.model.rank, run.model.top_k, run.model.shared_experts, run.model.intra_modal) == (32, 4, 1, False)
    assert (run.epochs, run.train.learning_rate) == (7, 1e-5)
    assert given.in_file | given.by_flag >= {"epochs", "model.rank", "model.top_k", "model.intra_modal"}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("swep eva", "Did you mean sweep"),
        ("sweep", "name the model first"),
        ("sweep evo", "Did you mean eva"),
        ("sweep eva --model.rnak 3", "--model.rank"),
        ("train eva --trials 3", "--trials"),
        ("sweep eva --epochs many", "--epochs"),
        ("sweep eva --trials 0", "trials: Input should be greater than or equal to 1, not 0"),
        ("sweep eva --train.learning-rate nan", "train.learning_rate"),
        ("sweep eva --model.top-k 9", "only 8 routed experts. Lower --model.top-k"),
        ("sweep eva --model.top-k 0 --model.shared-experts 0", "no token reaches an expert"),
        ("sweep eva --gpus-per-worker 1.5", "raise --workers"),
        ("sweep eva --search model.rank=0,8", "model.rank=0,8"),
        (
            "sweep eva --model.no-adapters --model.no-text-to-image --model.variant-weight 1",
            "all trials would be alike",
        ),
        ("sweep eva --config none.yaml", "cannot read --config none.yaml"),
        ("sweep eva --data nowhere", "nowhere"),
        ("evaluate nowhere --data nowhere", "not a saved model"),
        ("reproduce eva-mit-state", "Did you mean eva-mit-states"),
        ("reproduce eva-cgqa", "czsl data get cgqa"),
        ("reproduce", "name the recipe first"),
        ("train scen --recipe eva-cgqa", "is for the model eva"),
        ("ablate eva-table4", "Did you mean eva-table-4"),
        ("ablate eva --vary model.rnak=1,2", "Did you mean model.rank"),
        ("ablate eva --vary model.rank=1:2", "must list its values"),
        ("ablate eva-table-5a --vary model.rank=1,2", "already varies model.rank"),
        ("ablate eva-table-5b --model.routed-experts 4", "the row 'K = 8' cannot be trained"),
        ("ablate eva --vary epochs=1,2 --vary model.rank=1,2", "--vary is given more than once"),
        ("sweep no_such_module:Model", "cannot import the model no_such_module:Model"),
        ("sweep json:JSONDecoder", "not a czsl model"),
        ("score none.npz", "no such file"),
        ("resume", "name the run first"),
        ("resume nowhere", "not a run's folder"),
        ("report nowhere", "not a run's folder"),
        ("report nowhere --out summary.json", "must end in .html"),
        ("predict nowhere a.png", "not a saved model"),
        ("predict nowhere", "name some pictures"),
        ("predict nowhere a.png --json --csv", "only one of"),
        ("predict nowhere a.png --top 0", "at least 1"),
        ("sweep eva --storage ftp://me:hunter2@127.0.0.1/runs", "cannot write to the storage ftp://127.0.0.1/runs"),
        ("sweep eva --data ftp://me:hunter2@127.0.0.1/photos", "cannot read --data ftp://127.0.0.1/photos"),
        ("ui", "Run a sweep first"),
    ],
)
def test_a_wrong_command_line_exits_2_with_the_remedy_and_makes_nothing(capsys, tmp_path, argv, message):
    errors = refusal(capsys, *argv.split())
    assert message in errors
    assert "hunter2" not in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "no key 'epoch'. Did you mean epochs"),
        ("model: {rnak: 3}", "model: there is no key 'rnak'. Did you mean rank"),
        ("model: {rank: -1}", "model.rank: Input should be greater"),
        ("model: {name: scen}", "for the model scen"),
        ("model: eva", "must map keys to values"),
        ("epochs: [", "cannot be read as YAML or JSON"),
        ("format_version: 2", "Upgrade"),
        ("epochs: 3\nepochs: 4", "twice"),
    ],
)
def test_a_wrong_config_file_is_named_with_its_fault(capsys, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    errors = refusal(capsys, "sweep", "eva", "--config", "mine.yaml")
    assert "mine.yaml" in errors
    assert message in errors


@pytest.mark.parametrize(("inside", "message"), [("trials/0", "holds another run"), ("notes", "not an empty folder")])
def test_an_out_folder_in_use_is_left_alone(capsys, tmp_path, inside, message):
    (tmp_path / "run" / inside).mkdir(parents=True)
    before = set(tmp_path.rglob("*"))
    assert message in refusal(capsys, "sweep", "eva", "--out", "run")
    assert set(tmp_path.rglob("*")) == before


def test_bad_pictures_and_missing_weights_stop_a_sweep_before_it_makes_a_folder(capsys, tmp_path, data):
    assert "cannot be had" in refusal(capsys, "sweep", "eva", "--data", data, "--backbone", "local-dir:none")
    shutil.copytree(data, "data")
    (tmp_path / "data" / "3.png").unlink()
    (tmp_path / "data" / "120.png").write_text("not a picture")
    errors = refusal(capsys, "sweep", "eva", "--data", "data")
    assert "3.png" in errors
    assert "120.png" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    "argv",
    [
        "--help",
        "sweep eva --help",
        "sweep eva --trails 3",
        "evaluate -h",
        "score -h",
        "ui -h",
        "resume -h",
        "predict -h",
        "report -h",
        "doctor -h",
        "ablate eva -h",
        "reproduce eva-cgqa -h",
    ],
)
def test_help_and_mistyped_flags_import_no_heavy_library(argv):
    code = "import sys; from czsl_platform.cli.main import main; main(); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, *argv.split()], capture_output=True, text=True, check=True)
    assert not {"torch", "ray", "mlflow", "optuna"} & set(result.stdout.splitlines()[-1].split())


def test_score_prints_a_table_or_one_json_value(capsys):
    file = str(CHECKOUT / "tests" / "golden" / "04-closed-test-top2.npz")
    assert main(["score", file, "--topk", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["auc"] == pytest.approx(36.74006, abs=1e-3)
    assert main(["score", file, "--topk", "2"]) == 0
    assert "36.74" in capsys.readouterr().out


def test_flags_beat_a_files_search(tmp_path, monkeypatch):
    spaces = []
    monkeypatch.setattr(sweep, "start", lambda options, earlier, space, *_: spaces.append(space))
    (tmp_path / "mine.yaml").write_text('search: ["model.rank=8,16", "model.fusion_weight=0:1", "epochs=1,2"]')
    assert main(["sweep", "eva", "--config", "mine.yaml", "--epochs", "5", "--model.no-adapters"]) == 0
    assert spaces[0].keys() == {"model.fusion_weight", "model.primitive_weight", "model.variant_weight"}


def test_a_model_brings_its_own_defaults_for_training(tmp_path):
    (tmp_path / "mine.yaml").write_text("epochs: 7")
    run = parse_options(SweepConfig, "", "scen", ["--config", "mine.yaml", "--train.batch-size", "9"])[0].run
    assert (run.epochs, run.train.batch_size, run.train.learning_rate) == (7, 9, 4e-4)


def test_every_command_turns_mlflows_calls_off_before_it_could_be_imported(monkeypatch):
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI"):
        monkeypatch.delenv(name)
    main(["--help"])
    assert (os.environ["MLFLOW_DISABLE_TELEMETRY"], os.environ["MLFLOW_MODEL_CATALOG_URI"]) == ("true", "")


def test_a_name_that_the_locale_cannot_spell_is_still_printed(tmp_path):
    code = "from czsl_platform.cli.main import exit_code; exit_code(lambda: print('caf\\xe9'))"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert result.stdout == b"caf\\xe9\n"


def test_a_recipe_beats_the_defaults_and_loses_to_the_file_and_the_flags(tmp_path):
    (tmp_path / "mine.yaml").write_text("epochs: 7")
    flags = ["--recipe=scen-mit-states", "--config", "mine.yaml", "--data", "mine"]
    run = parse_options(SweepConfig, "", "scen", flags)[0].run
    assert (run.train.batch_size, run.train.learning_rate, run.epochs, run.data) == (128, 4e-5, 7, "mine")
