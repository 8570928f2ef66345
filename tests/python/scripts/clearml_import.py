"""Has the real ClearML client import a zip. A stand-in for its server notes what arrives."""

import http.server
import json
import os
import sys
import threading
from pathlib import Path

task, events = {"id": "new", "status": "created", "project": "p"}, []


class Api(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        method = self.path.rpartition("/")[2]
        if method == "events.add_batch":
            events.extend(json.loads(line) for line in body.splitlines() if line)
        elif method in ("tasks.create", "tasks.edit", "tasks.update"):
            task.update(json.loads(body))
        data = {"id": "new", "token": TOKEN, "task": task, "updated": 1, "fields": {}}
        data |= {"tasks": [task], "projects": [{"id": "p", "name": "a project"}]}
        text = json.dumps({"meta": {"result_code": 200}, "data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Api)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{server.server_port}"
os.environ |= {"CLEARML_API_HOST": url, "CLEARML_WEB_HOST": url}
os.environ |= {"CLEARML_FILES_HOST": Path("served").absolute().as_uri()}
os.environ |= {"CLEARML_API_ACCESS_KEY": "key", "CLEARML_API_SECRET_KEY": "secret"}

import jwt  # noqa: E402
from clearml import Task  # noqa: E402
from clearml.utilities.check_updates import CheckPackageUpdates  # noqa: E402

CheckPackageUpdates._package_version_checked = True  # No setting stops it from asking its makers.
TOKEN = jwt.encode({"exp": 2**32, "api_version": "2.23"}, "k" * 32)
Task.import_offline_session(sys.argv[1])
Path("received.json").write_text(json.dumps({"task": task, "events": events}))
