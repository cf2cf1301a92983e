import shutil
import socket

import huggingface_hub.constants
import pytest


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and a hub that is a closed port on this machine. Call it to put a folder in the cache."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        template = f"http://127.0.0.1:{closed.getsockname()[1]}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

        def add(repo, folder):
            root = tmp_path / "hub" / f"models--{repo.replace('/', '--')}"
            shutil.copytree(folder, root / "snapshots" / ("a" * 40))
            (root / "refs").mkdir()
            (root / "refs" / "main").write_text("a" * 40)

        yield add
