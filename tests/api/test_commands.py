import inspect
import json
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import typing

import numpy as np
import optuna
import pytest
import torch
from PIL import Image

import czsl
import czsl_models
from czsl import _keywords
from czsl_platform import main
from czsl_platform.runs.config import CONFIGS
from czsl_platform.runs.folder import RunFolder
from czsl_platform.runs.opening import earlier_run
from czsl_platform.runs.spec import FitSpec
from tests.own_model import SOURCE, composer
from tests.platform.commands import read_json
from tests.small import without_plots


@pytest.fixture(scope="module")
def run(small_keywords, tmp_path_factory):
    search = {"model.rank": czsl.Choice(4, 8), "train.learning_rate": czsl.Range(1e-3, 1e-2, log=True)}
    out = tmp_path_factory.mktemp("api") / "<b>run"
    with without_plots():
        return czsl.sweep("eva", **small_keywords, trials=2, epochs=2, search=search, out=out)


def test_a_run_has_its_trials_summary_model_and_report(run, data):
    assert run.summary == read_json(run.folder / "summary.json") == czsl.open_run(run.folder).summary
    assert run.trials["score"].tolist() == [trial["val_auc"] for trial in run.summary["trials"]]
    assert set(run.trials["model.rank"]) <= {4, 8}
    assert run.config["train"]["batch_size"] == 8
    assert run.report == run.folder / "report.html"
    assert czsl.load is czsl_models.load
    by_path, by_array = run.model.predict([data / "1.png", np.asarray(Image.open(data / "1.png"))])
    assert by_path == by_array == czsl.load(run.folder / "best").predict([data / "1.png", data / "1.png"])[0]


def test_a_run_and_its_report_show_in_a_notebook_with_names_as_text(run):
    page = run._repr_html_()
    assert f"test AUC of {run.summary['best']['test']['closed']['auc_exact']:.1f}" in page
    assert ("&lt;b&gt;run" in page, "<b>run" in page, page.count("<table")) == (True, False, 2)
    assert run.report._repr_html_().startswith('<iframe srcdoc="&lt;!DOCTYPE html&gt;')
    assert run.report.parent._repr_html_() is None
    assert "Test accuracy of" in repr(run)


@pytest.mark.usefixtures("_without_mlflow_results")
def test_a_study_names_each_trials_row_and_has_no_winner(small):
    study = czsl.ablate("csp", **small, vary={"model.prefix": ["a, b", "c"], "epochs": np.array([1])}, seeds=1)
    assert study.trials["row"].tolist() == ["csp, prefix = a, b, epochs = 1", "csp, prefix = c, epochs = 1"]
    assert czsl.resume(study, seeds=2, in_process=True).trials["seed"].tolist() == [0, 0, 1, 1]
    assert "the best on validation" in study._repr_html_()
    with pytest.raises(czsl.InputError, match="a study has no winner"):
        _ = study.model


@pytest.mark.usefixtures("_without_mlflow_results")
def test_a_reproduction_is_a_study_of_its_recipe(small):
    summary = czsl.reproduce("scen-ut-zappos", **small, epochs=1, seeds=1).summary
    assert (summary["study"], summary["scales"]) == ("scen-ut-zappos", ["log", "probability"])


def test_a_run_in_a_storage_is_opened(small, tmp_path):
    stored = czsl.train("probe", **small, epochs=1, storage=tmp_path / "storage", out="first/run")
    with earlier_run("first/run"):  # as while it runs
        opened = czsl.open_run((tmp_path / "storage/run").as_uri())
    assert (opened.folder, opened.summary) == (tmp_path / "runs/run", stored.summary)
    assert read_json(opened.folder / "run.json")["commands"][0].startswith("czsl.train('probe', data=")


def test_a_dry_run_gives_the_command_lines_config_and_makes_nothing(small, small_flags, tmp_path, capsys):
    dry = czsl.sweep("eva", **small, recipe="eva-cgqa", search={"model.rank": [8, 16]}, dry_run=True)
    assert main(["sweep", "eva", *small_flags, "--recipe", "eva-cgqa", "--search", "model.rank=8,16", "--dry-run"]) == 0
    assert dry.config == json.loads(capsys.readouterr().out)
    assert not list(tmp_path.iterdir())
    with pytest.raises(czsl.InputError, match="only its `config`"):
        _ = dry.trials


@pytest.mark.parametrize("command", [*CONFIGS, "fit"])
def test_the_keywords_are_the_commands_flags(command):
    (kind,) = typing.get_args(inspect.signature(getattr(czsl, command)).parameters["keywords"].annotation)
    flags = CONFIGS.get(command, FitSpec).model_fields.keys() - {"model", "train", "pictures"} | {
        "config",
        "dry_run",
        "recipe",
    }
    absent = {"reproduce": {"recipe"}, "compare": {"recipe", "models"}, "fit": {"recipe", "models", "data"}}
    assert kind.__optional_keys__ == (flags | {"settings"}) - absent.get(command, set())
    assert kind.__optional_keys__ <= _keywords.ResumeKeywords.__optional_keys__


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({"trials": 0}, "--trials 0"),
        ({"data": "nowhere"}, "--data nowhere"),
        ({"settings": {"model.top-k": 9}}, "--model.top-k 9"),
        ({"search": {"model.rnak": czsl.Choice(1)}}, "--search model.rnak=1"),
        ({"in_process": True, "workers": 2}, "--in-process --workers 2"),
        ({"config": "none.yaml"}, "--config none.yaml"),
        ({"storage": "ftp://me:hunter2@127.0.0.1/runs"}, "--storage ftp://me:hunter2@127.0.0.1/runs"),
    ],
)
def test_wrong_input_raises_the_command_lines_message(small, capsys, keywords, flags):
    with pytest.raises(czsl.InputError) as refusal:
        czsl.sweep("eva", **keywords)
    assert main(["sweep", "eva", *flags.split()]) == 2
    assert capsys.readouterr().err.endswith(f"error: {refusal.value}\n")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: czsl.sweep("eva", trails=3), "Did you mean trials"),
        (lambda: czsl.train("eva", trials=3), "there is no key 'trials'"),
        (lambda: czsl.train("eva", settings={"model.rnak": 3}), "Did you mean rank"),
        (lambda: czsl.train("eva", settings={"model.name": "scen"}), "the model is the first argument"),
        (lambda: czsl.train("eva", rank=8), "settings={'model.rank': 32}"),
        (lambda: czsl.train("probe", train={"batch_size": 4}), "there is no keyword 'train'"),
        (lambda: czsl.load(3), "the path of a saved model"),
        (lambda: czsl.train("eva", settings=["model.rank"]), "settings must map"),
        (lambda: czsl.train("eva", epochs=1, settings={"epochs": 2}), "given both"),
        (lambda: czsl.train("eva", config=3), "config must be a path"),
        (lambda: czsl.train("eva", recipe=3), "there is no recipe '3'"),
        (lambda: czsl.train(dict), "not a czsl model"),
        (lambda: czsl.train(None), "not a czsl model"),
        (lambda: czsl.reproduce(None), "there is no recipe"),
        (lambda: czsl.sweep("eva", search={"model.rank": 8}), "a Range, or a Choice or list"),
        (lambda: czsl.sweep("eva", search={"model.rank": [object()]}), "plain values"),
        (lambda: czsl.sweep("eva", search={"model.rank": []}), "at least one value"),
        (lambda: czsl.sweep("eva", sampler=random.Random), "an instance of an Optuna sampler"),
        (lambda: czsl.resume("nowhere"), "not a run's folder"),
        (lambda: czsl.open_run("nowhere"), "not a run's folder"),
        (lambda: czsl.open_run(None), "run must be a path"),
    ],
)
def test_what_only_python_can_get_wrong_is_refused_too(small, tmp_path, call, message):
    with pytest.raises(czsl.InputError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_a_sampler_that_does_not_fit_is_refused_before_a_folder_is_made(small, tmp_path):
    with pytest.raises(czsl.InputError, match="does not fit the search"):
        czsl.sweep("eva", **small, sampler=optuna.samplers.GridSampler({"model.rank": [8, 16]}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("search", ["epochs=1,2", ["epochs=1,2"], {"epochs": "1,2"}, {"epochs": [1, 2]}])
def test_a_search_has_several_forms_in_python_and_in_a_file(small, tmp_path, search):
    (tmp_path / "mine.json").write_text(json.dumps({"search": search}))
    for keywords in ({"search": search}, {"config": "mine.json"}):
        assert czsl.sweep("zero-shot", **small, **keywords, dry_run=True).config["search"] == ["epochs=1,2"]


@pytest.mark.usefixtures("_without_mlflow_results")
def test_a_run_follows_its_folder_through_a_resume(small, monkeypatch):
    settings = small["settings"] | {"train.learning_rate": 1e-9, "train.weight_decay": 0}
    search = {"train.learning_rate": [1e-9, 0.1], "epochs": [4]}
    run = czsl.sweep("probe", **small | {"settings": settings}, search=search, sampler="grid", trials=1)
    first = run.model
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_epoch", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            czsl.resume(run, trials=2, in_process=True)
    assert "Some trials have not finished" in repr(run)
    assert run.trials[["epochs", "planned_epochs"]].values.tolist() == [[4, 4], [1, 4]]
    assert run.model is first
    czsl.resume(run, in_process=True)
    assert (run.config["trials"], run.trials["winner"].tolist()) == (2, [False, True])
    assert run.model is not first


def state_of_the_process():
    names = ("", "czsl_models", "czsl_platform", "mlflow", "optuna", "matplotlib")
    return {
        "threads": set(threading.enumerate()),
        "signals": {number: signal.getsignal(number) for number in signal.Signals},
        "environment": dict(os.environ),
        "loggers": [(logger.level, list(logger.handlers)) for logger in map(logging.getLogger, names)],
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
    }


@pytest.mark.parametrize("learning_rate", [0.01, 1e30])
def test_a_call_leaves_the_process_as_it_was_even_if_it_fails(run, small, monkeypatch, learning_rate):
    monkeypatch.delenv("MLFLOW_MODEL_CATALOG_URI")
    with torch.no_grad():
        before = state_of_the_process()
        try:
            czsl.train(
                "eva", **small | {"settings": {"train.learning_rate": learning_rate}, "cpus_per_worker": None}, epochs=1
            )
        except czsl.RunError:
            assert learning_rate > 1
        after = state_of_the_process()
    assert after.pop("threads") <= before.pop("threads")
    assert after == before


@pytest.mark.usefixtures("_without_mlflow_results")
@pytest.mark.slow
def test_a_class_from_a_notebook_is_asked_for_in_another_process(small, data, caplog):
    first = czsl.sweep(composer(), **small, trials=1, epochs=2, out="run")
    other = composer()
    other.score = lambda *_: 1 / 0
    czsl.train(other, **small, dry_run=True)  # the cell has been edited, and run again
    czsl.load("run/best")
    assert "several classes named __main__:Composer" in caplog.text
    (expected,) = first.model.predict([data / "1.png"], top=1)
    script = f"""
import czsl
for call in (lambda: czsl.load("run/best"), lambda: czsl.resume("run", in_process=True)):
    try:
        call()
    except czsl.InputError as error:
        print(error)
{SOURCE}
print(czsl.load("run/best", model=Composer).predict([{str(data / "1.png")!r}], top=1))
print(len(czsl.resume("run", model=Composer, trials=2, in_process=True).trials))
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    *refusals, prediction, trials = ended.stdout.splitlines()
    assert ["Pass that class as `model=`" in each for each in refusals] == [True, True]
    assert (prediction[:60], trials) == (str([expected])[:60], "2")
    assert "trial 1 epoch 1/2" in ended.stderr  # progress shows without any set-up of logging
