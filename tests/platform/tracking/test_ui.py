import json
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import parse_qs
from urllib.request import ProxyHandler, build_opener

import mlflow
import psutil
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

import czsl
from czsl_models.errors import InputError
from czsl_platform.cli.main import main
from czsl_platform.tracking.ui import find_store
from czsl_platform.tracking.view import save_view
from tests.platform.commands import CZSL, descendants, finish, read_json, run, started
from tests.platform.tracking.records import recorded

EXPERIMENT = 'the user\'s "own"'
FIGURES = ["metrics.`score`", "metrics.`test/closed/auc_exact`"]


@pytest.fixture(scope="module")
def latest(sweep, start):
    """A study of two trials, which follows the sweep in an experiment of its own."""
    return start(czsl.ablate, "csp", "latest", seeds=2, metric="open/auc", experiment=EXPERIMENT)


def opened(path, experiment=None):
    """The number of the experiment that `czsl ui` opens, the view, and the names in its rows."""
    uri, key = find_store(path)
    page, _, query = save_view(uri, experiment, key).table.partition("?")
    client, number, (name,) = MlflowClient(uri), page.split("/")[3], parse_qs(query)["viewStateShareKey"]
    view = json.loads(client.get_experiment(number).tags[f"mlflow.sharedViewState.{name}"])
    assert (view["orderByKey"], view["orderByAsc"]) == ("metrics.`score`", False)
    return number, view, sorted(row.info.run_name for row in client.search_runs([number], view["searchFilter"]))


def test_a_run_opens_on_its_trials_with_the_figures_and_the_settings_that_it_varies(sweep, latest):
    number, view, rows = opened(sweep.folder)
    assert (number, rows) == (sweep.summary["mlflow"]["experiment_id"], ["trial-0", "trial-1", "trial-2"])
    settings = [f"params.`{name}`" for name in sorted(sweep.summary["best"]["params"])]
    assert view["selectedColumns"] == [*FIGURES, "tags.`winner`", "tags.`status`", *settings]


def test_a_folder_opens_on_the_latest_runs_experiment_or_the_one_named(sweep, latest, runs):
    number, view, rows = opened(runs)
    assert (number, rows) == (latest.summary["mlflow"]["experiment_id"], ["csp, seed 0", "csp, seed 1", "latest"])
    assert view["selectedColumns"] == ["metrics.`score`", "metrics.`test/open/auc`", "params.`seed`"]
    assert opened(runs / "mlflow.db", EXPERIMENT)[0] == number
    assert "sweep" in opened(runs, "czsl")[2]
    page = save_view(find_store(runs)[0], "Default", None).table  # czsl has no run there, so it stores no view
    assert page.startswith("/#/experiments/0/")
    assert "viewStateShareKey" not in page


def test_a_wrong_experiment_lists_those_that_exist(sweep, runs, capsys):
    assert main(["ui", str(runs), "--experiment", "czls"]) == 2
    assert "'czsl'" in capsys.readouterr().err


def test_a_run_that_the_store_lacks_is_explained(sweep, runs, tmp_path, caplog):
    assert save_view(find_store(runs)[0], None, "unknown").parent is None
    assert "no record of this run" in caplog.text
    with pytest.raises(InputError, match=r"there is no mlflow\.db"):
        find_store(tmp_path)
    info = read_json(sweep.folder / "run.json") | {"tracking_uri": "http://127.0.0.1:1"}
    (tmp_path / "run.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match=r"recorded in http://127\.0\.0\.1:1"):
        find_store(tmp_path)


def test_a_store_that_takes_no_view_still_opens_on_the_sorted_trials(sweep, monkeypatch):
    def refuse(*_):
        raise MlflowException("attempt to write a readonly database")

    monkeypatch.setattr(MlflowClient, "set_experiment_tag", refuse)
    uri, key = find_store(sweep.folder)
    query = parse_qs(save_view(uri, None, key).table.partition("?")[2])
    assert query["orderByKey"] == ["metrics.`score`"]
    assert recorded(sweep)[1].info.run_id in query["searchFilter"][0]


def test_the_installed_ui_knows_the_words_of_a_view():
    (script,) = Path(mlflow.__file__).parent.glob("server/js/build/static/js/main.*.js")
    code, words = script.read_text(encoding="utf-8"), ["viewStateShareKey", "mlflow.sharedViewState.", "workflowType"]
    assert [
        word for word in (*words, "selectedColumns", "columnOrder", "columnWidths") if f'"{word}"' not in code
    ] == []


def test_the_help_imports_no_mlflow(tmp_path):
    code = "import sys, czsl_platform.cli.main as cli; cli.main(['ui', '-h']); sys.exit('mlflow' in sys.modules)"
    assert "--experiment" in run(sys.executable, "-c", code, cwd=tmp_path)[0]


@pytest.mark.slow
def test_the_ui_serves_the_runs_on_loopback_and_leaves_no_process(sweep, runs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
        assert main(["ui", str(sweep.folder), "--port", str(port)]) == 2
    (tmp_path / "runs").symlink_to(runs)
    with started(*CZSL, "ui", "--experiment", "czsl", "--port", port, "--no-browser", cwd=tmp_path) as ui:
        site, place = f"http://127.0.0.1:{port}", sweep.summary["mlflow"]
        page = f"{site}/#/experiments/{place['experiment_id']}/runs?workflowType=machine_learning"
        assert ui.stdout.readline() == f"{page}&viewStateShareKey=czsl\n"
        model = f"{site}/get-artifact?run_uuid={place['run_id']}&path=best/model.json"
        assert json.load(build_opener(ProxyHandler({})).open(model)) == read_json(sweep.folder / "best" / "model.json")
        servers = descendants(ui)
        assert {link.laddr.ip for server in servers for link in server.net_connections()} == {"127.0.0.1"}
        ui.send_signal(signal.SIGINT)
        finish(ui, 130)
        assert not [each for each in psutil.wait_procs(servers, timeout=30)[1] if each.status() != "zombie"]
