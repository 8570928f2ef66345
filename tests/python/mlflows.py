"""A real MLflow server on loopback, and a gateway before it that can demand a login and fail."""

import contextlib
import http.client
import http.server
import json
import sys
import threading
import urllib.parse

from harness import free_port


class Mlflow:
    def __init__(self, lab, store):
        """The worker that `mlflow server` starts, without a parent that imports it all too."""
        self.port = free_port()
        self.artifacts = lab.folder / "mlartifacts"
        env = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "_MLFLOW_SERVER_FILE_STORE": store,
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": self.artifacts,
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        }
        words = ["mlflow.server.fastapi_app:app", "--host", "127.0.0.1", "--port", self.port]
        self.process = lab.start(sys.executable, "-m", "uvicorn", *words, env=env)

    def request(self, verb, path, body=None, kind="application/json"):
        self.process.await_output("Uvicorn running", timeout=240)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(verb, path, body, {"Content-Type": kind})
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def call(self, verb, method, **fields):
        query = f"?{urllib.parse.urlencode(fields)}" if verb == "GET" else ""
        body = json.dumps(fields) if verb == "POST" else None
        status, answer = self.request(verb, f"/api/2.0/mlflow/{method}{query}", body)
        assert status == 200, answer
        return json.loads(answer)

    def only_run(self, experiment):
        found = self.call("GET", "experiments/get-by-name", experiment_name=experiment)
        ids = [found["experiment"]["experiment_id"]]
        (run,) = self.call("POST", "runs/search", experiment_ids=ids)["runs"]
        return run

    def history(self, run, key):
        fields = {"run_id": run["info"]["run_id"], "metric_key": key, "max_results": 25000}
        points = self.call("GET", "metrics/get-history", **fields)["metrics"]
        return sorted((int(point["step"]), point["value"]) for point in points)

    def files(self, run):
        root = self.artifacts / run["info"]["artifact_uri"].removeprefix("mlflow-artifacts:/")
        return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


class Gateway(http.server.ThreadingHTTPServer):
    """`meddle(path, body)` may give a status, which is then sent in place of the real answer.
    If `is_busy(body)`, the server is not asked at all."""

    def __init__(self, mlflow, tls=None):
        super().__init__(("127.0.0.1", 0), Relaying)
        self.mlflow, self.login, self.meddle, self.bodies = mlflow, None, lambda *_: None, []
        self.is_busy = lambda _: False
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relaying(http.server.BaseHTTPRequestHandler):
    def relay(self):
        gateway = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.bodies.append(body)
        quote = json.dumps({"message": f"no, {self.headers['Authorization']}"}).encode()
        status, answer = 401, quote
        if gateway.is_busy(body):
            status = 503
        elif self.headers["Authorization"] == gateway.login:
            kind = self.headers.get("Content-Type", "application/json")
            status, answer = gateway.mlflow.request(self.command, self.path, body, kind)
            if other := gateway.meddle(self.path, body):
                status, answer = other, quote
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass
