#!/usr/bin/env python3
"""Uses the dashboard in headless Chromium, against a daemon that it starts.

SIGHTD_BIN names the binary. With DASHBOARD_FROM_DISK=1 the browser gets the page's files from the
checkout, so that a change to them needs no build. Arguments are those of unittest.
"""

import math
import os
import re
import shutil
import subprocess
import tempfile
import time
import tomllib
import unittest
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

SIGHTD = os.environ.get("SIGHTD_BIN", "sightd")
FILES = Path(__file__).parent.parent / "src/http/dashboard"
TOKEN = "crocus"
MARKUP = '<img src=x onerror=alert(1)><b>"a.b"</b>'
TIMEOUT_MS = 90_000
CONFIG = f"""
[server]
listen = "127.0.0.1:0"
state_dir = "state"
token_file = "token"

[compute]
backend = "cpu"

[streams.gone]
url = "gone.mkv"

[streams."süd"]
url = "ball.mkv"
health = []
clip_after_seconds = 1

[streams."süd".zones.'{MARKUP}']
points = [[0, 0], [1, 0], [1, 1], [0, 1]]
snapshot = true
clip = true

[alerts.watch]
cooldown_seconds = 3600
"""
BALL = "color=0x404040:128x96:5[a];color=white:20x20:5[b];[a][b]overlay=54+45*sin(t):38+25*cos(t)"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Counts neighbouring channels that differ widely, as none do in the grey video.
COLOURED = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .reduce((count, level, at, all) => count + (at % 4 < 2 && Math.abs(level - all[at + 1]) > 40), 0)"""


def wait_for(what, probe, pause=time.sleep):
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while not (answer := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        pause(0.2)
    return answer


class Dashboard(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        encode = ["-t", "120", "-c:v", "libx264", "-preset", "ultrafast", "-g", "5", folder / "ball.mkv"]
        subprocess.run(["ffmpeg", "-v", "error", "-filter_complex", BALL, *encode], check=True)
        (folder / "token").write_text(TOKEN)
        (folder / "sightd.toml").write_text(CONFIG)
        log = cls.enterClassContext((folder / "log").open("w"))
        daemon = subprocess.Popen([SIGHTD, "run", "--config", folder / "sightd.toml"], stderr=log)
        cls.enterClassContext(daemon)
        cls.addClassCleanup(daemon.terminate)
        cls.address = wait_for("the port", lambda: re.search(r"http://\S+", (folder / "log").read_text()))[0]
        chromium = cls.enterClassContext(sync_playwright()).chromium
        cls.browser = cls.enterClassContext(chromium.launch(executable_path=shutil.which("chromium"), args=QUIET))
        expect.set_options(timeout=TIMEOUT_MS)

    def setUp(self):
        permissions = ["clipboard-read", "clipboard-write"]
        self.page = self.browser.new_page(viewport={"width": 1100, "height": 700}, permissions=permissions)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.faults, self.views = [], []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("console", lambda line: "Security Policy" in line.text and self.faults.append(line.text))
        self.page.on("request", self.note)
        if os.environ.get("DASHBOARD_FROM_DISK"):
            self.page.route("**/assets/*", lambda route: route.fulfill(path=FILES / Path(route.request.url).name))

    def tearDown(self):
        self.page.unroute_all(behavior="ignoreErrors")
        self.page.close()
        self.assertEqual(self.faults, [])

    def note(self, request):
        if not request.url.removeprefix("blob:").startswith(self.address):
            self.faults.append(f"it fetched {request.url}")
        if name := re.search("streams/(.*)/view", request.url):
            self.views.append(name[1])

    def until(self, what, probe):
        return wait_for(what, probe, lambda seconds: self.page.wait_for_timeout(seconds * 1000))

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.press("Sign in")

    def open(self, route=""):
        self.page.goto(f"{self.address}/#/{route}")
        self.sign_in(TOKEN)

    def pretend(self, change):
        """Gives the page `change(status)` as the list of streams, and the real camera's pictures for each."""
        headers = {"Authorization": f"Bearer {TOKEN}"}

        def status():
            streams = self.page.request.get(f"{self.address}/api/v1/streams", headers=headers).json()
            return next((stream for stream in streams if stream["state"] == "up"), None)

        streams = change(self.until("the camera", status))
        self.page.route("**/api/v1/streams?*", lambda route: route.fulfill(json=streams))
        real = f"{self.address}/api/v1/streams/s%C3%BCd/view?width=64"
        self.page.route("**/view?*", lambda route: route.continue_(url=real))

    def test_the_wall_opens_with_the_right_token(self):
        answer = self.page.goto(self.address)
        self.assertIn("default-src 'none'", answer.headers["content-security-policy"])
        self.sign_in("aster")
        expect(self.page.get_by_text("That token was refused.")).to_be_visible()
        self.sign_in(TOKEN)
        expect(self.page.locator(".tile .badge")).to_have_text(["Down", "Live"])
        expect(self.page.locator(".tile").first).to_contain_text("gone.mkv")
        expect(self.page.locator(".tile canvas[data-frame]")).to_have_count(1)
        self.assertNotIn("gone", self.views)
        self.press("Need attention")
        expect(self.page.locator(".tile h2")).to_have_text(["gone"])

    def test_the_counts_of_a_camera_that_is_down_are_unknown(self):
        zones = [{"name": "lawn", "points": [[0, 0], [1, 0], [1, 1]], "occupancy": None, "entries": 3}]
        self.pretend(lambda status: [status | {"name": "dark", "state": "down", "objects": None, "zones": zones}])
        self.open()
        expect(self.page.locator(".total", has_text="Objects in view")).to_contain_text("Unknown")
        self.page.locator(".tile").click()
        expect(self.page.locator(".facts div", has_text="Objects in view")).to_contain_text("Unknown")
        expect(self.page.locator(".facts")).to_contain_text("Occupancy unknown · 3 entered")

    def test_of_200_cameras_only_those_in_sight_are_fetched(self):
        self.pretend(lambda status: [status | {"name": f"{number:03}"} for number in range(200)])
        self.open()
        expect(self.page.locator(".tile")).to_have_count(200)
        self.until("a second round", lambda: self.views.count("000") >= 2)
        self.assertLess(max(self.views), "012")

        self.page.locator(".tile").last.scroll_into_view_if_needed()
        self.until("the last tile", lambda: "199" in self.views)
        self.views.clear()
        self.until("a second round", lambda: self.views.count("199") >= 2)
        self.assertGreater(min(self.views), "187")

        self.page.get_by_label("Search cameras").fill("123")
        expect(self.page.locator(".tile canvas[data-frame]")).to_have_count(1)
        self.views.clear()
        self.until("a second round", lambda: len(self.views) >= 2)
        self.assertEqual(set(self.views), {"123"})

    def test_markup_stays_text(self):
        self.pretend(lambda status: [status | {"name": MARKUP, "health": ["out_of_focus"]}])
        event = {"id": "1", "type": "zone_entered", "time": "2026-05-04T09:30:00Z", "track": 1}
        events = [event | {"stream": MARKUP, "label": MARKUP, "zone": MARKUP}]
        self.page.route("**/api/v1/events?*", lambda route: route.fulfill(json={"events": events}))
        self.open()
        expect(self.page.locator(".tile h2")).to_have_text(MARKUP)
        expect(self.page.locator(".tile .badge")).to_have_text("Out of focus")
        self.page.locator(".tile").click()
        expect(self.page.locator("h1")).to_have_text(MARKUP)
        expect(self.page.locator("dt.zone")).to_have_text(MARKUP)
        expect(self.page.locator(".events p")).to_have_text(f"{MARKUP} #1 entered {MARKUP}")
        expect(self.page.locator("main img, main b")).to_have_count(0)

    def test_each_switch_draws_its_layer(self):
        self.open("camera?name=süd")
        canvas = self.page.locator("canvas[data-frame]")
        for name in ["Boxes", "Trails", "Lines and zones"]:
            self.press(name)
        for name in ["Boxes", "Trails", "Lines and zones", "Flow", "Motion mask", "Corners"]:
            self.until("a bare picture", lambda: canvas.evaluate(COLOURED) == 0)
            self.press(name)
            self.until(name, lambda: canvas.evaluate(COLOURED) > 0)
            self.press(name)

    def draw(self, tool, name, points):
        self.press(tool)
        self.page.get_by_label("Name").fill(name)
        canvas = self.page.locator("canvas[data-frame]")
        box = canvas.bounding_box()
        for x, y in points:
            expect(self.page.get_by_role("button", name="Copy TOML")).to_be_disabled()
            canvas.click(position={"x": x * box["width"], "y": y * box["height"]})
        self.press("Copy TOML")
        expect(self.page.get_by_role("button", name="Copied")).to_be_visible()
        return self.page.evaluate("navigator.clipboard.readText()")

    def test_drawing_gives_toml_that_sightd_accepts(self):
        self.open("camera?name=süd")
        line, area = [(0.5, 0.1), (0.4, 0.9)], [(0.2, 0.2), (0.8, 0.3), (0.6, 0.8)]
        drawn = self.draw("Draw a line", MARKUP + "\\", line)
        drawn += self.draw("Draw a zone", "yard", area) + self.draw("Ignore an area", "the street", area)
        stream = tomllib.loads(drawn)["streams"]["süd"]
        for rule, points in [(stream["lines"][MARKUP + "\\"], line), (stream["zones"]["yard"], area)]:
            for found, clicked in zip(rule["points"], points, strict=True):
                self.assertLess(math.dist(found, clicked), 0.006)
        (self.folder / "drawn.toml").write_text(CONFIG.replace("gone.mkv", "ball.mkv") + drawn)
        subprocess.run([SIGHTD, "check", "--config", self.folder / "drawn.toml"], check=True, stdout=subprocess.DEVNULL)

    def test_events_are_filtered_and_show_their_evidence(self):
        self.open("events")
        self.page.get_by_label("Label").fill("motion")
        self.page.get_by_label("Type").select_option("zone_entered")
        row = self.page.locator(".events li:has(.play):has(canvas.loaded)").last
        expect(row).to_contain_text(f"entered {MARKUP}")
        row.get_by_role("button").click()
        self.until("the clip to play", lambda: self.page.locator("video").evaluate("video => video.currentTime > 0"))
        self.press("Close")
        self.page.get_by_label("Until").fill("2001-01-01T00:00")
        expect(self.page.get_by_text("No events")).to_be_visible()

    def test_an_alert_is_listed_with_its_pictures(self):
        self.open("events")
        self.page.get_by_label("Type").select_option("alert")
        self.page.get_by_role("searchbox", name="Rule").fill(MARKUP)
        row = self.page.locator(".events li:has(canvas.loaded)")
        expect(row).to_have_count(1)
        expect(row).to_contain_text("Alert watch: Motion")
        expect(row).to_contain_text(f"entered {MARKUP}")
        row.get_by_role("button").click()
        expect(self.page.get_by_role("link", name="Save crop")).to_be_visible()

    def test_counts_have_totals_a_chart_and_a_csv_file(self):
        self.open("counts")
        expect(self.page.locator(".counts .total")).to_contain_text(re.compile(r"[1-9]\d* entered"))
        self.page.get_by_label("Range").select_option("Last hour")
        expect(self.page.get_by_text("per minute")).to_be_visible()
        expect(self.page.locator(".charts h2")).to_have_text(f"zone {MARKUP}")
        with self.page.expect_download() as download:
            self.press("Download CSV")
        self.assertIn(",süd,", download.value.path().read_text(encoding="utf-8"))

    def test_a_fleet_shows_its_nodes_and_finds_a_camera(self):
        self.open("fleet")
        expect(self.page.get_by_text("No fleet")).to_be_visible()
        expect(self.page.locator("#to-fleet")).to_be_hidden()

        node = {"version": "1", "share": 2, "capacity": 2, "listed": 4, "differs": False, "fps": 9, "dropped_fps": 0}
        nodes = [
            node | {"name": "here", "state": "up", "cameras": 1, "up": 1},
            node | {"name": MARKUP, "state": "silent", "cameras": 2, "up": 0, "differs": True},
            node | {"name": "gone", "state": "lost", "cameras": 0, "up": 0},
        ]
        fleet = {"node": "here", "listed": 4, "unowned": 1, "beyond_capacity": 1, "nodes": nodes}
        fleet["warnings"] = ["node gone is lost", f"the camera list of node {MARKUP} differs"]
        owners = {"süd": "here", "dock": MARKUP, MARKUP: MARKUP, "yard": None}
        cameras = [{"camera": camera, "node": owner} for camera, owner in owners.items()]
        self.page.route("**/api/v1/fleet?*", lambda route: route.fulfill(json=fleet))
        self.page.route("**/api/v1/fleet/cameras?*", lambda route: route.fulfill(json=cameras))
        expect(self.page.locator(".node .badge")).to_have_text(["Up", "Silent", "Lost"])
        expect(self.page.locator(".names > *")).to_have_text(["yard", "süd", "dock", MARKUP])
        expect(self.page.locator(".notes p")).to_have_text(
            ["Node gone is lost.", f"The camera list of node {MARKUP} differs."]
        )
        expect(self.page.locator("main img, main b")).to_have_count(0)
        self.page.get_by_label("Find a camera").fill("Dock")
        expect(self.page.locator(".node h3")).to_have_text([MARKUP])
        self.page.get_by_label("Find a camera").clear()
        self.page.locator(".names a").click()
        expect(self.page.locator("h1")).to_have_text("süd")

    def test_an_empty_daemon_and_a_lost_one_are_explained(self):
        self.open()
        self.pretend(lambda _: [])
        expect(self.page.get_by_text("No cameras yet")).to_be_visible()
        self.page.route("**/api/v1/streams?*", lambda route: route.abort())
        expect(self.page.get_by_role("alert")).to_contain_text("does not answer")
        self.page.unroute("**/api/v1/streams?*")
        expect(self.page.locator(".tile")).to_have_count(2)
        expect(self.page.get_by_role("alert")).to_be_hidden()


if __name__ == "__main__":
    unittest.main()
