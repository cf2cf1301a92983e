import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

DOWNLOAD = """
import threading
from czsl_models.backbones.hub import fetch
print(fetch("someone/model", "weights").read_text(), threading.active_count())
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"X-Repo-Commit": "a" * 40, "ETag": '"tag"', "Content-Length": "4"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"data")


def test_a_download_leaves_no_thread(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= hub | {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        try:
            assert subprocess.check_output([sys.executable, "-c", DOWNLOAD], env=environment) == b"data 1\n"
        finally:
            server.shutdown()
