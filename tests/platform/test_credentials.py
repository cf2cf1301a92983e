"""Each way out of czsl, with made-up secrets. No address here is contacted, but for a closed port on loopback."""

import json
import logging
import re
import shutil
import traceback
from pathlib import Path

import pytest
from rich.table import Table

import czsl
from czsl_models.io.checksums import has_changed
from czsl_platform import main
from czsl_platform.cli.output import out
from czsl_platform.cluster.environment import library_environment
from czsl_platform.runs.folder import RunFolder
from tests.platform.commands import free_ports

SECRET = "hunter2"
URI, SHOWN = f"ftp://me:12/{SECRET}@host.invalid/a.jpg?auth={SECRET}", "ftp://host.invalid/a.jpg"


def printed(capsys):
    """Without the breaks and borders with which a box may fold a word."""
    return "".join(character for character in "".join(capsys.readouterr()) if character not in " \n│")


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("start", [f"https://me:{SECRET}@", f"ftp://me:{SECRET}@", "//"], ids=["https", "ftp", "none"])
def test_a_table_of_signed_urls_is_checked_without_showing_them(data, tmp_path, capsys, start, flags):
    table = shutil.copytree(data, tmp_path / "data") / "labels.csv"
    table.write_text(re.sub(r"\d+\.png", rf"{start}host.invalid/\g<0>?X-Amz-Signature={SECRET}", table.read_text()))
    main(["data", "check", str(table), *flags])
    text = printed(capsys)
    assert "host.invalid/1.png" in text
    assert SECRET not in text


@pytest.mark.parametrize("command", ["report", "score", "doctor --storag", "train eva --epochs", "data check demo"])
def test_a_long_uri_in_the_wrong_place_is_refused_without_its_secrets(command, capsys):
    assert main([*command.split(), URI + SECRET * 20]) == 2
    text = printed(capsys)
    assert "host.invalid" in text
    assert SECRET not in text


def test_a_download_that_a_library_refuses_does_not_echo_the_password(capsys, empty_cache):
    assert main(["data", "get", "mit-states", "--from", f"http://me:{SECRET}@127.0.0.1/a.zip"]) == 2
    text = printed(capsys)
    assert "nonnumericport" in text
    assert SECRET not in text


def test_a_server_that_is_away_is_named_without_its_secrets(small):
    (port,) = free_ports(1)
    keywords = small | {"tracking_uri": f"http://me:{SECRET}@127.0.0.1:{port}/?auth={SECRET}"}
    with pytest.raises(czsl.InputError, match="cannot open the MLflow store") as refusal:
        czsl.train("probe", **keywords)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


def test_a_cell_is_redacted_before_it_is_folded(capsys):
    table = Table("picture", width=24)
    table.columns[0].overflow = "fold"
    table.add_row(URI)
    out.print(table)
    assert SHOWN in printed(capsys)


def test_any_librarys_log_and_error_are_redacted_and_logging_is_left_as_it_was(caplog):
    def work():
        logging.getLogger("a_library").warning("cannot reach %s", URI)
        try:
            raise FileNotFoundError(2, "No such file", URI)
        except OSError as error:
            raise ValueError(f"cannot use {URI}") from error

    factory = logging.getLogRecordFactory()
    with pytest.raises(ValueError, match=SHOWN) as failure, library_environment():
        work()
    assert caplog.messages == [f"cannot reach {SHOWN}"]
    assert SECRET not in "".join(traceback.format_exception(failure.value))
    assert logging.getLogRecordFactory() is factory


def test_no_file_of_a_run_or_of_mlflow_holds_a_secret(small, monkeypatch):
    monkeypatch.setattr("czsl_models.data.readers.sources.mirror", lambda uri: small["data"])
    run = czsl.train("probe", **small | {"data": URI, "tracking_uri": None}, epochs=1)
    RunFolder(run.folder).append_output(0, f"fetching {URI}\n")
    contents = {path.name: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert all(SHOWN.encode() in contents[name] for name in ("run.json", "report.html", "mlflow.db", "output.txt"))
    assert not [name for name, content in contents.items() if SECRET.encode() in content]


def test_a_secret_that_an_earlier_release_stored_stays_out_of_the_report_and_leaves_when_the_file_is_written(format_1):
    file = format_1 / "sweep/run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"commands": [f"czsl sweep eva --data {URI}"]}))
    assert main(["report", str(file.parent)]) == 0
    page = file.with_name("report.html").read_text()
    folder = RunFolder(file.parent)
    folder.write("run.json", folder.info())
    for text in (page, file.read_text()):
        assert SHOWN in text
        assert SECRET not in text
    assert not has_changed(json.loads(file.read_text()))
