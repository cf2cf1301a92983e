import json

import pytest

from czsl_platform.cli.main import main
from czsl_platform.workflows.doctor import check_versions
from tests.platform.commands import free_ports


def examine(capsys, code, *flags):
    assert main(["doctor", "--json", *flags]) == code
    return {each["check"]: (each["ok"], each["detail"]) for each in json.loads(capsys.readouterr().out)}


@pytest.mark.slow
def test_a_sound_machine_passes_and_is_left_as_it_was(capsys, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    findings = examine(capsys, 0, "--backbone", clip)
    assert list(findings) == ["versions", "devices", "cluster", "storage", "tracking", "weights"]
    assert "1 node(s)" in findings["cluster"][1]
    assert not list(tmp_path.iterdir())


def test_an_extra_may_be_missing(monkeypatch):
    monkeypatch.setattr("czsl_platform.workflows.doctor.requires", lambda _: ["torch", "absent; extra == 'export'"])
    assert check_versions().startswith("czsl ")


def test_every_fault_is_told_with_its_remedy(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("czsl_platform.workflows.doctor.requires", lambda _: ["torch<1"])
    closed = f"127.0.0.1:{free_ports(1)[0]}"
    (tmp_path / "file").touch()
    flags = ["--address", closed, "--storage", str(tmp_path / "file"), "--backbone", "local-dir:none"]
    findings = examine(capsys, 1, *flags, "--tracking-uri", f"http://me:hunter2@{closed}")
    remedies = {
        "versions": "czsl needs torch<1. Install",
        "cluster": "leave out --address",
        "storage": "Check the URI",
        "tracking": "give another --tracking-uri",
        "weights": "choose another",
    }
    assert [name for name, (ok, _) in findings.items() if not ok] == list(remedies)
    assert all(remedy in findings[name][1] for name, remedy in remedies.items())
    assert "hunter2" not in str(findings)
