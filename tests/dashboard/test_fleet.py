"""A fleet of two nodes, seen from one."""

import re
import signal

from browser import PHONE, BrowserTest
from playwright.sync_api import expect
from servers import Daemon, camera, nats, refusing_address

CONFIG = """
[fleet]
url = "{nats}"
node = "{node}"
capacity = {capacity}
secret_file = "secret"

[streams.dock]
url = "ball.mkv"
health = []
lines.door = {{ points = [[0.5, 0], [0.5, 1]], snapshot = true }}

[streams.gone]
url = "{refusing}"
"""


class Fleet(BrowserTest):
    def setUp(self):
        super().setUp()
        places = {"nats": self.enterContext(nats()), "refusing": self.enterContext(refusing_address())}

        def node(name, capacity):
            return self.enterContext(Daemon(CONFIG.format(node=name, capacity=capacity, **places), files={"secret": "heather-" * 5}))

        # Beside the far node's capacity, that of the near one is too small for a share.
        self.far = node("far", 1000)
        self.until("the cameras", lambda: len(self.far.api("streams")) == 2)
        self.daemon = node("near", 3)

    def test_the_cameras_of_another_node_are_shown_edited_and_followed_through_a_handover(self):
        self.open()
        expect(self.page.locator(".tile .node-name")).to_have_text(["far", "far"])
        expect(self.page.locator(".tile .badge")).to_have_text(["Live", "Down"])
        expect(self.page.locator(".total", has_text="Cameras up")).to_contain_text("1 of 2")
        expect(self.page.locator(".tile canvas[data-frame]")).to_have_count(1)
        self.screenshot("wall")

        self.follow("Fleet")
        expect(self.page.locator(".node .badge")).to_have_text(["Up", "Up"])
        self.screenshot("nodes")
        self.follow("near")
        self.sees("No camera matches")
        self.page.go_back()
        self.follow("dock")
        expect(self.page.locator(".today dd")).to_have_text(re.compile(r"[2-9] in"))
        self.page.locator(".events li:has(canvas.loaded)").first.click()
        expect(self.page.get_by_alt_text("The event's picture")).to_be_visible()
        self.press("Close")

        self.go("camera/new")
        self.field("Name").fill("yard")
        self.field("Address").fill(self.enterContext(camera()))
        self.press("Add camera")
        expect(self.page.locator(".stage canvas[data-frame]")).to_be_visible()
        self.until("the other node to know it", lambda: "yard" in [each["name"] for each in self.far.api("config")["streams"]])

        self.far.process.send_signal(signal.SIGSTOP)
        try:
            for route, what in {"": "cameras", "events": "events", "counts": "counts"}.items():
                self.go(route)
                self.sees(f"The {what} of node far are missing.")
                self.screenshot(f"silent-{what}")
        finally:
            self.far.process.send_signal(signal.SIGCONT)

        self.far.config.write_text(self.far.config.read_text().replace("capacity = 1000", "capacity = 1"))
        self.until("the far node to be back", lambda: all(node["state"] == "up" for node in self.daemon.api("fleet")["nodes"]))
        self.assertEqual(self.far.run("reload").returncode, 0)
        self.go("events?types=stream_down")
        handover = self.page.locator(".events li", has_text="handed over to another node").first
        expect(handover.locator(".thumbnail")).to_have_class("thumbnail idle")
        self.screenshot("handover")
        self.go("camera?name=dock")

        def shows_both_nodes_counts():
            stored = sum(row["in"] for node in [self.far, self.daemon] for row in node.api("counts?stream=dock")["counts"])
            return self.page.locator(".today dd").text_content().startswith(f"{stored} in")

        self.until("the counts of both nodes", shows_both_nodes_counts)

        self.use(PHONE)
        self.open("fleet")
        expect(self.page.locator(".names a")).to_have_count(3)
        self.assert_fits_the_screen()
