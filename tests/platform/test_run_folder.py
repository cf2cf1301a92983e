from czsl_platform.run_folder import RunFolder


def test_runs_that_start_together_get_folders_of_their_own_whatever_the_data_is_called(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {RunFolder.claim(None, "eva-../café (synthetic)").path for _ in range(3)}
    assert len(paths) == 3
    assert all(path.parent == tmp_path / "runs" and path.name.startswith("eva-café-synthetic-") for path in paths)
