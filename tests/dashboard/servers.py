"""The daemon, a camera and a NATS server, all on loopback."""

import base64
import itertools
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SIGHTD = os.environ.get("SIGHTD_BIN", "sightd")
TIMEOUT_SECONDS = 90
TOKENS = {"admin": "crocus", "reader": "aster", "events": "dahlia"}
TOKEN_FILES = 'admin_token_file = "admin"\ntoken_file = "reader"\nevents_token_file = "events"'
# A white square that goes round once in 6.3 s, and so crosses the middle twice.
BALL = "color=0x404040:160x120:5[a];color=white:24x24:5[b];[a][b]overlay=68+56*sin(t):48+30*cos(t)"


def wait_for(what, probe, pause=time.sleep):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (answer := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        pause(0.2)
    return answer


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def make_video(path, graph=BALL):
    encode = ["-t", "125.6", "-c:v", "libx264", "-preset", "ultrafast", "-g", "5", path]
    subprocess.run(["ffmpeg", "-v", "error", "-filter_complex", graph, *encode], check=True)


def fetch_model(name):
    """Downloads a built-in model ahead of a test, so that no timeout depends on the network."""
    subprocess.run([SIGHTD, "models", "fetch", name], stdout=subprocess.DEVNULL, check=True)


class Daemon:
    """Its folder has `ball.mkv`, and a file for each of TOKENS."""

    def __init__(self, config="", server=TOKEN_FILES, files=None):
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        listen = f"127.0.0.1:{free_port()}"
        self.address = f"http://{listen}"
        self.config = self.folder / "sightd.toml"
        self.config.write_text(f'[compute]\nbackend = "cpu"\ndeadline_seconds = 90\n[server]\nlisten = "{listen}"\nstate_dir = "state"\n{server}\n{config}')
        for name, text in (TOKENS | (files or {})).items():
            (self.folder / name).write_text(text)
        make_video(self.folder / "ball.mkv")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.temporary.cleanup()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([SIGHTD, "run", "--config", self.config], stderr=log)
        wait_for("the daemon", self.is_ready)

    def is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), urllib.request.urlopen(f"{self.address}/readyz"):
            return True

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def run(self, *command):
        return subprocess.run([SIGHTD, *command, "--config", self.config], capture_output=True, check=False)

    def api(self, path, method="GET", body=None, headers=None):
        headers = {"Authorization": f"Bearer {TOKENS['admin']}", "Content-Type": "application/json"} | (headers or {})
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(urllib.request.Request(f"{self.address}/api/v1/{path}", data, headers, method=method)) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error.code} {error.read()}") from None

    def edit(self, path, change):
        """Reads `path`, lets `change` alter it, and writes it back, as another editor would."""
        keys = self.api(path)
        change(keys)
        self.api(path, "PUT", keys, {"If-Match": keys["info"]["etag"]})

    def events(self, query):
        return self.api(f"events?{query}")["events"]


@contextmanager
def camera(login=None):
    """Serves BALL as MJPEG over HTTP, and yields its URL. `login` is "name:password"."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["ffmpeg", "-v", "error", "-filter_complex", BALL, "-frames:v", "31", f"{folder}/%02d.jpg"], check=True)
        frames = [path.read_bytes() for path in sorted(Path(folder).iterdir())]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="camera"')
                self.send_header("Content-Length", "0")
                return self.end_headers()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for frame in itertools.cycle(frames):
                    self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(frame), frame))
                    time.sleep(0.2)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/video"
        finally:
            server.shutdown()


@contextmanager
def refusing_address():
    """Yields the URL of a port that is ours, and refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"rtsp://127.0.0.1:{bound.getsockname()[1]}"


@contextmanager
def nats():
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        with subprocess.Popen(["nats-server", "--addr", "127.0.0.1", "--port", str(port), "--jetstream", "--store_dir", folder, "--log", log]) as server:
            try:
                wait_for("NATS", lambda: "Server is ready" in log.read_text())
                yield f"nats://127.0.0.1:{port}"
            finally:
                server.kill()
