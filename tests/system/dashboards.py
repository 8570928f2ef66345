"""Makes runs for the dashboard to show, serves it, and starts a browser to look at it."""

import contextlib
import http.client
import io
import json
import re
import shutil
import subprocess
from urllib.parse import urlencode, urlsplit

from harness import PROGRAMS, ROUNDEL
from PIL import Image

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)


def lines_of(orders):
    return "".join(json.dumps(order) + "\n" for order in orders)


def scribe(folder, orders):
    """Has tests/programs/scribe.c carry out the orders."""
    subprocess.run([PROGRAMS / "scribe"], cwd=folder, input=lines_of(orders), text=True, check=True)


def tracked(dir, *orders, ending="finished", **label):
    """The orders for a whole run."""
    return [{"open": dir, "name": dir.split("/")[-1]} | label, *orders, {"close": ending}]


def png(width):
    """One grey row, so that its width tells it from others."""
    file = io.BytesIO()
    Image.new("L", (width, 1)).save(file, "PNG")
    return file.getvalue()


class Dashboard:
    """`roundel ui`, reached over loopback wherever it listens."""

    def __init__(self, lab, *dirs, listen="127.0.0.1:0"):
        self.process = lab.start(ROUNDEL, "ui", *dirs, "--listen", listen)
        self.process.await_output("\n")
        self.printed = urlsplit(re.match(r"http://\S+", self.process.output)[0])
        self.port = self.printed.port
        self.url = f"http://127.0.0.1:{self.port}/"

    def ask(self, path, status=200, method="GET", headers=None, **params):
        """The response, with its `body`."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(
                method, path + "?" * bool(params) + urlencode(params), None, headers or {}
            )
            response = connection.getresponse()
            response.body = response.read()
        assert response.status == status, response.body
        return response

    def get(self, what, **params):
        return json.loads(self.ask(f"/api/{what}", **params).body)
