import json
import os
import shutil
import subprocess
import sys

import pytest

from czsl_platform.cli.main import exit_code, main
from czsl_platform.cli.training_flags import parse_flags
from czsl_platform.workflows.request import Request
from tests.platform.commands import CHECKOUT


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resolved(model, *flags):
    return parse_flags(Request("sweep", model), list(flags))[0].resolve()


def searched(config):
    return {text.partition("=")[0] for text in config.search}


def refusal(capsys, *argv):
    assert main(list(map(str, argv))) == 2
    output, errors = capsys.readouterr()
    assert output == ""
    return errors


def test_flags_beat_the_file_which_beats_the_defaults(tmp_path):
    (tmp_path / "mine.yaml").write_text("epochs: 7\nmodel: {rank: 16, top_k: 4}\ntrain:\n  learning_rate: 1e-5\n")
    run = resolved("eva", "--model.rank=32", "--config", "mine.yaml", "--model.no-intra-modal")
    assert (run.model.rank, run.model.top_k, run.model.shared_experts, run.model.intra_modal) == (32, 4, 1, False)
    assert (run.epochs, run.train.learning_rate) == (7, 1e-5)
    assert searched(run) == {"model.primitive_weight", "model.variant_weight", "model.fusion_weight"}


def test_a_flag_fixes_a_setting_even_at_its_default():
    assert searched(resolved("eva")) - searched(resolved("eva", "--model.rank", "64")) == {"model.rank"}


@pytest.mark.parametrize(
    ("words", "backbone"),
    [
        ("eva --data photos", "hf-hub:google/siglip-base-patch16-224"),
        ("probe --data photos", "hf-hub:google/siglip-base-patch16-224"),
        ("eva", "ViT-B-32-quickgelu/openai"),
        ("scen --data photos", "resnet18.a1_in1k"),
    ],
)
def test_auto_is_resolved_to_a_backbones_name(words, backbone):
    assert resolved(*words.split()).backbone == backbone


def test_a_run_says_what_it_left_to_the_backbone(small_flags, siglip, capsys):
    assert main(["train", "eva", *small_flags, "--backbone", siglip, "--model.text-blocks", "1", "--dry-run"]) == 0
    assert "Defaults on this backbone: model.image_blocks=2, model.prompts=fixed\n" in capsys.readouterr().err


def test_in_process_beats_a_files_workers(tmp_path):
    (tmp_path / "mine.yaml").write_text("workers: 4")
    assert resolved("eva", "--config", "mine.yaml", "--in-process").workers == 1


def test_a_grid_has_a_trial_for_each_combination_and_leaves_out_the_models_ranges(caplog):
    grid = ["--sampler", "grid", "--search", "model.rank=8,16"]
    assert (resolved("eva", *grid).trials, searched(resolved("eva", *grid))) == (10, {"model.rank", "model.top_k"})
    assert "keep their values: train.learning_rate, model.affinity_weight" in caplog.text
    assert [resolved("eva", *grid, "--trials", count).trials for count in ("3", "11")] == [3, 10]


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
            "sweep eva --model.no-adapters --model.no-text-to-image --model.variant-weight 1 --train.learning-rate 1",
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
        ("train eva --in-process --workers 2", "cannot go with --workers 2"),
        ("ablate eva --in-process --address 127.0.0.1:1", "cannot go with --address"),
        ("sweep eva --in-process --dashboard", "cannot go with --dashboard"),
        ("train eva --metric hn", "there is no metric 'hn'"),
        ("train eva --metric bias", "there is no metric 'bias'"),
        ("train eva --metric opne/hm", "Did you mean open"),
        ("sweep eva --sampler gird", "Did you mean grid"),
        ("sweep eva --scheduler hyperband", "--scheduler"),
        ("sweep eva --sampler grid --search model.fusion_weight=0:1", "model.fusion_weight has a range"),
        ("reproduce eva-cgqa --recipe eva-ut-zappos", "leave out --recipe"),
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
        ("format_version: 99", "Upgrade"),
        ("epochs: 3\nepochs: 4", "twice"),
    ],
)
def test_a_wrong_config_file_is_named_with_its_fault(capsys, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    errors = refusal(capsys, "sweep", "eva", "--config", "mine.yaml")
    assert errors.split("\n")[0].count("mine.yaml") == 1
    assert message in errors


@pytest.mark.parametrize(("inside", "message"), [("run.json", "holds another run"), ("notes", "not an empty folder")])
def test_an_out_folder_in_use_is_left_alone(capsys, tmp_path, inside, message):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / inside).touch()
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


def test_help_mistyped_flags_and_the_python_api_import_no_heavy_library():
    lines = ["--help", "sweep eva --help", "sweep eva --trails 3", "ablate eva -h", "reproduce eva-cgqa -h"]
    lines += [f"{command} -h" for command in ("evaluate", "score", "ui", "resume", "predict", "report", "doctor")]
    code = "import sys, czsl; from czsl_platform import main; codes = [main(line.split()) for line in sys.argv[1:]]"
    command = [sys.executable, "-c", f"{code}; print(sum(codes), *sys.modules)", *lines]
    codes, *modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert codes == "2"
    assert not {"torch", "ray", "mlflow", "optuna", "pandas", "matplotlib"} & set(modules)


def test_score_prints_a_table_or_one_json_value(capsys):
    file = str(CHECKOUT / "tests" / "golden" / "04-closed-test-top2.npz")
    assert main(["score", file, "--topk", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["auc"] == pytest.approx(36.74006, abs=1e-3)
    assert main(["score", file, "--topk", "2"]) == 0
    assert "36.74" in capsys.readouterr().out


def test_flags_beat_a_files_search(tmp_path):
    (tmp_path / "mine.yaml").write_text('search: ["model.rank=8,16", "model.fusion_weight=0:1", "epochs=1,2"]')
    config = resolved("eva", "--config", "mine.yaml", "--epochs", "5", "--model.no-adapters")
    weights = {"model.fusion_weight", "model.primitive_weight", "model.variant_weight"}
    assert searched(config) == {"train.learning_rate", *weights}


def test_a_recipe_keeps_its_learning_rate_unless_that_is_asked_for():
    assert "train.learning_rate" in searched(resolved("scen"))
    assert "train.learning_rate" not in searched(resolved("scen", "--recipe", "scen-cgqa"))
    asked = resolved("scen", "--recipe", "scen-cgqa", "--search", "train.learning_rate=1e-5,1e-4")
    assert "train.learning_rate" in searched(asked)


@pytest.mark.parametrize(
    ("words", "size"),
    [
        ("", 96),
        ("--pictures.size 64", 64),
        ("--backbone ViT-B/32", None),
        ("--data photos", None),
        ("--search backbone=ViT-B/32,ViT-L/14", None),
    ],
)
def test_only_the_demo_on_its_default_backbone_gets_small_pictures(words, size):
    assert resolved("eva", *words.split()).pictures.size == size


def test_a_runs_config_takes_no_default_that_its_model_has_gained_since(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 2, "model": {"name": "eva", "rank": 8}}')
    (tmp_path / "mine.json").write_text('{"model": {"name": "eva", "rank": 8}}')
    assert resolved("eva", "--config", "config.json").model.logit_scale is None
    assert resolved("eva", "--config", "mine.json").model.logit_scale == 20


def test_a_setting_that_is_deleted_from_a_runs_config_gets_its_default(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 2, "model": {"name": "probe"}}')
    trimmed, usual = resolved("probe", "--config", "config.json"), resolved("probe")
    assert (trimmed.pictures, trimmed.train) == (usual.pictures, usual.train)


def test_a_model_brings_its_own_defaults_for_training(tmp_path):
    (tmp_path / "mine.yaml").write_text("epochs: 7")
    run = resolved("scen", "--config", "mine.yaml", "--train.batch-size", "9")
    assert (run.epochs, run.train.batch_size, run.train.learning_rate) == (7, 9, 4e-4)


def test_every_command_turns_mlflows_calls_off_before_it_could_be_imported(monkeypatch):
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI"):
        monkeypatch.delenv(name)
    during = {}
    exit_code(lambda: during.update(os.environ))
    assert (during["MLFLOW_DISABLE_TELEMETRY"], during["MLFLOW_MODEL_CATALOG_URI"]) == ("true", "")


def test_a_name_that_the_locale_cannot_spell_is_still_printed(tmp_path):
    code = "from czsl_platform.cli.main import exit_code; exit_code(lambda: print('caf\\xe9'))"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert result.stdout == b"caf\\xe9\n"


def test_a_recipe_beats_the_defaults_and_loses_to_the_file_and_the_flags(tmp_path):
    (tmp_path / "mine.yaml").write_text("epochs: 7")
    run = resolved("scen", "--recipe=scen-mit-states", "--config", "mine.yaml", "--data", "mine")
    assert (run.train.batch_size, run.train.learning_rate, run.epochs, run.data) == (128, 4e-5, 7, "mine")
