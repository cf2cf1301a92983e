import json
import sys
from statistics import fmean, stdev

import pytest

import czsl
from czsl_models.extend import BackboneInfo
from czsl_platform import main
from czsl_platform.workflows.request import Request
from tests.own_model import SOURCE, composer
from tests.platform.commands import read_json

pytestmark = pytest.mark.usefixtures("_without_mlflow_results")


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        assert main(list(map(str, words))) == code
        return capsys.readouterr()

    return run


@pytest.fixture
def reproduce(small_flags):
    return ["reproduce", "scen-ut-zappos", *small_flags, "--out", "run", "--epochs", 2]


def test_a_reproduction_carries_on_with_further_seeds_and_refuses_other_settings(command, reproduce, tmp_path):
    output, _ = command(*reproduce, "--seeds", 1)
    assert "The published figures are not shown" in output
    assert "probability" in output
    assert output.count("gda (baseline)") == 1
    first = tmp_path / "run/trials/0/weights.safetensors"
    written = first.stat().st_mtime_ns

    output, errors = command("resume", "run", "--seeds", 3, "--json", "--in-process")
    summary = json.loads(output)
    assert summary == read_json(tmp_path / "run/summary.json")
    assert "1 of 3 trials are already trained" in errors
    assert first.stat().st_mtime_ns == written
    biases = [
        read_json(tmp_path / f"run/trials/{n}/results.json")["test_probability"]["open"]["bias"] for n in range(3)
    ]
    assert len(set(biases)) == 3
    assert summary["rows"][0]["test_probability"]["open"]["bias"] == {"mean": fmean(biases), "sd": stdev(biases)}

    _, errors = command(*reproduce, "--epochs", 3, "--seeds", 2, code=2)
    assert "settings.epochs was 2, and is now 3" in errors
    assert "seeds was 3, and is now 2" in errors


def test_several_recipes_make_one_table_each_with_its_own_settings_and_resume(command, small_flags, tmp_path):
    (tmp_path / "own.yaml").write_text("models: {dfsp: {train.accumulation: 2}}")
    flags = [*small_flags, "--out", "run", "--epochs", 1, "--seeds", 1, "--config", "own.yaml"]
    output, errors = command("reproduce", "dfsp-ut-zappos", "cams-ut-zappos", *flags)
    assert "dfsp, cams: The published figures are not shown" in output
    assert "cams: Each state's prompt has its word" in output
    assert "dfsp's dropout masks depend on how workers and accumulation divide a batch" in errors
    assert "cams's dropout masks" not in errors
    dfsp, cams = (read_json(tmp_path / f"run/trials/{n}/model.json")["config"] for n in range(2))
    assert (dfsp["train"]["halve_every"], cams["train"]["halve_every"], cams["model"]["rank"]) == (3, 1, 64)
    assert dfsp["train"]["batch_size"] == cams["train"]["batch_size"] == 8

    summary = json.loads(
        command("resume", "run", "--seeds", 2, "--train.accumulation", 4, "--json", "--in-process").out
    )
    assert [(row["label"], row["trials"]) for row in summary["rows"]] == [("dfsp", [0, 2]), ("cams", [1, 3])]


@pytest.mark.parametrize(
    ("recipes", "message"),
    [
        (
            ["eva-cgqa", "cams-ut-zappos", "cams-cgqa"],
            "czsl reproduce eva-cgqa cams-cgqa; czsl reproduce cams-ut-zappos",
        ),
        (["eva-cgqa", "eva-cgqa"], "one row for each model"),
    ],
)
def test_recipes_that_make_no_one_table_are_refused(recipes, message):
    with pytest.raises(czsl.InputError, match=message):
        czsl.reproduce(*recipes)


def test_recipes_keep_their_split():
    with pytest.raises(czsl.InputError, match="keeps its benchmark's split"):
        Request("reproduce", "eva-cgqa cams-cgqa", changes={"folds": 5}).resolve()


def test_a_repeated_recipe_keeps_the_crop_of_the_first_release(command, small_flags, tmp_path):
    flags = ["scen-ut-zappos", *small_flags, "--out", "run", "--epochs", 1, "--seeds", 1]
    command("reproduce", *flags, "--pictures.crop", "center")
    command("reproduce", *flags)
    assert read_json(tmp_path / "run/config.json")["pictures"]["crop"] == "center"


def test_a_repeated_recipe_does_not_keep_a_backbone_that_was_given(small_flags):
    assert main(["reproduce", "scen-ut-zappos", *small_flags, "--out", "run", "--epochs", "1", "--seeds", "1"]) == 0
    assert Request("reproduce", "scen-ut-zappos", changes={"out": "run"}).resolve().backbone == "resnet18.tv_in1k"


def test_an_ablation_lists_its_departure(small):
    run = czsl.ablate("eva-table-4", **small, epochs=1, seeds=1)
    assert "The paper's baseline also learns prompts" in (run.folder / "results.md").read_text()


def test_a_repeated_command_keeps_the_studys_backbone_whatever_auto_now_means(small):
    czsl.ablate("probe", **small, epochs=1, seeds=1, out="run")
    run = czsl.ablate("probe", **small | {"backbone": "auto"}, epochs=1, seeds=2, out="run")
    assert (run.config["backbone"], len(run.trials)) == (small["backbone"], 2)


@pytest.mark.parametrize("start", [czsl.train, lambda *model, **keywords: czsl.ablate(*model, **keywords, seeds=1)])
def test_a_table_says_that_eva_took_its_cheap_form(small, siglip, start):
    run = start("eva", **small | {"backbone": siglip}, epochs=1)
    assert "its defaults model.image_blocks=2, model.text_blocks=0, model.prompts=fixed" in run.report.read_text()


def test_a_damaged_model_is_named_and_trained_again(command, reproduce, tmp_path):
    before = json.loads(command(*reproduce, "--seeds", 2, "--json").out)
    # As if one model had since been damaged, and czsl had been upgraded.
    (weights := tmp_path / "run/trials/0/weights.safetensors").write_bytes(b"")
    (tmp_path / "run/run.json").write_text(
        json.dumps(read_json(tmp_path / "run/run.json") | {"versions": {"czsl": "0"}})
    )
    output, errors = command(*reproduce, "--seeds", 2, "--json")
    assert json.loads(output)["rows"][0]["test"] == before["rows"][0]["test"]
    assert f"{weights} is damaged" in errors
    assert read_json(tmp_path / "run/run.json")["earlier_versions"] == [{"czsl": "0"}]


def test_an_ablation_leaves_out_a_row_that_diverges(command, small_flags):
    flags = [*small_flags, "--epochs", 2, "--seeds", 1, "--json"]
    output, errors = command("ablate", "csp", "--vary", "train.learning_rate=1e30,0.01", *flags)
    assert [(row["trials"], "test" in row) for row in json.loads(output)["rows"]] == [([], False), ([1], True)]
    assert "1 of 2 trials failed" in errors


def test_the_manuals_own_model_is_swept_and_evaluated(command, small_flags, data, tmp_path, monkeypatch):
    (tmp_path / "manuals_model.py").write_text(SOURCE)
    monkeypatch.setattr("sys.path", list(sys.path))  # czsl adds the working folder
    flags = [*small_flags, "--trials", 1, "--model.width", 16, "--out", "run", "--json"]
    summary = json.loads(command("sweep", "manuals_model:Composer", *flags).out)
    assert summary["best"]["params"] == {"model.scale": 10}
    assert summary["best"]["test"]["closed"]["seen"] > summary["untrained"]["test"]["closed"]["seen"] + 25
    metrics = json.loads(command("evaluate", "run/best", "--data", data, "--json").out)
    assert metrics["auc"] == pytest.approx(summary["best"]["test"]["closed"]["auc"])


def test_a_model_that_loads_its_own_network_gets_no_baseline(small):
    class Apart(composer()):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.backbone_info = BackboneInfo("mine", 16, (0, 0, 0), (1, 1, 1))

    assert czsl.train(Apart, **small, epochs=1).summary["gda"] is None


def test_a_fault_of_the_baseline_costs_no_result(small, monkeypatch, caplog):
    monkeypatch.setattr("czsl_models.baselines.gda.LEAST_VARIANCE", None)
    summary = czsl.train("probe", **small, epochs=1).summary
    assert (summary["gda"], summary["best"]["trial"]) == (None, 0)
    assert [row["label"] for row in summary["baselines"]] == ["stack", "zero-shot"]
    assert summary["stack"]["test"]["closed"]["auc_exact"] > 0
    assert "the results will lack the baseline gda: RuntimeError" in caplog.text


@pytest.mark.parametrize("start", [czsl.train, lambda *model, **keywords: czsl.ablate(*model, **keywords, seeds=1)])
@pytest.mark.parametrize(
    ("fault", "message"),
    [(OSError("no such disk"), "(?s)models are kept.*no such disk"), (MemoryError(), "a lower --concurrent-trials")],
)
def test_a_fault_of_the_evaluation_costs_no_trained_model(small, start, fault, message):
    class Faulty(composer()):
        def name_features(self):  # which only the evaluation calls
            raise fault

    with pytest.raises(czsl.RunError, match=message):
        start(Faulty, **small, epochs=1, out="run")
    assert czsl.open_run("run").trials[["status", "epochs"]].values.tolist() == [["completed", 1]]
