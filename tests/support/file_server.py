"""An HTTP server on loopback that stands in for a download host or the hub, with faults."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPO = "owner/tiny"


class Server(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {file.name: file.read_bytes() for file in folder.iterdir()}
        self.commit = "1" * 40
        self.downloads = []  # (file name, first byte)
        self.faults = {}  # by file name: what the next requests get, "cut" or a status
        self.token = None  # set for a gated repository
        self.ranges = True

    def links(self, query=""):
        return {
            name: {"url": f"{self.url}/{name}{query}", "sha256": hashlib.sha256(data).hexdigest()}
            for name, data in self.files.items()
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        if path.startswith("/api/"):
            return self.describe_repository(path)
        if server.token and self.headers.get("Authorization") != f"Bearer {server.token}":
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        name = path.rpartition("/")[2]
        if name not in server.files:
            return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        data, fault = server.files[name], None
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(wanted[1]) if wanted and server.ranges else 0
        if self.command == "GET":
            server.downloads.append((name, start))
            fault = server.faults[name].pop(0) if server.faults.get(name) else None
        if isinstance(fault, int) or start >= len(data):
            return self.answer(fault or 416)
        headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": server.commit}
        sent = (len(data) - start) // 2 if fault == "cut" else None
        return self.answer(206 if start else 200, data[start:], headers, sent)

    do_HEAD = do_GET

    def describe_repository(self, path):
        found = re.fullmatch(rf"/api/models/{REPO}(?:/revision/(.+))?", path)
        if not found:
            return self.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        if found[1] not in (None, "main", self.server.commit):
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": name} for name in self.server.files]
        info = {"id": REPO, "sha": self.server.commit, "siblings": siblings}
        return self.answer(200, json.dumps(info).encode())


@contextmanager
def serving(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def use_as_hub(project, server):
    """Point a project at this server, with a hub cache of its own."""
    home = project.folder.with_name(f"{project.folder.name}-hub")
    project.environment |= {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "",
    }
    return home
