import os
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

DOWNLOAD = """
import threading
from czsl_models.backbones.hub import fetch
print(fetch("someone/model", "weights").read_text(), threading.active_count())
"""
RETRY = """
from czsl_models import InputError
from czsl_models.backbones import hub
from czsl_models.backbones.load import load_backbone
from czsl_models.core.devices import CPU
hub.TIMEOUT_SECONDS, hub.PAUSES = 2, (0, 0)
for repo in ("flaky", "private", "down"):
    try:
        print(hub.retrying(lambda: load_backbone(f"hf-hub:someone/{repo}", None, CPU)).info.size)
    except InputError as error:
        print(str(error).splitlines()[0])
"""


class Hub(BaseHTTPRequestHandler):
    content = b"data"

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {
            "X-Repo-Commit": "a" * 40,
            "ETag": f'"{len(self.content)}"',
            "Content-Length": len(self.content),
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)


@contextmanager
def serving(hub, home):
    """Yields a function that runs some code against this hub, and gives what it prints."""
    with ThreadingHTTPServer(("127.0.0.1", 0), hub) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(home)}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= own | {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        try:
            yield lambda code: subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        finally:
            server.shutdown()


def test_a_download_leaves_no_thread(tmp_path):
    with serving(Hub, tmp_path) as run:
        assert run(DOWNLOAD) == "data 1\n"


def test_a_hub_that_is_slow_or_down_is_asked_again_and_one_that_refuses_is_not(tmp_path, clip):
    faults = {"flaky": ["slow", 503], "private": [403] * 9, "down": [503] * 9}

    class FaultyHub(Hub):
        def do_HEAD(self):
            *_, repo, _, _, name = self.path.split("/")
            fault = faults[repo].pop(0) if faults[repo] else None
            self.content = Path(clip.removeprefix("local-dir:"), name).read_bytes()
            if fault == "slow":
                self.rfile.read(1)  # until the client gives up
            elif fault:
                self.send_error(fault)
            else:
                super().do_HEAD()

    with serving(FaultyHub, tmp_path) as run:
        loaded, refused, down = run(RETRY).splitlines()
    assert loaded == "16"
    assert "403" in refused
    assert "503" in down
    assert {repo: len(left) for repo, left in faults.items()} == {"flaky": 0, "private": 8, "down": 6}
