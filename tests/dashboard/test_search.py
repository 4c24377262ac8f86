"""Search and attributes, with the built-in model, which is downloaded."""

import re
from functools import partial

from browser import COUNT_COLOUR, PHONE, BrowserTest
from playwright.sync_api import expect
from servers import Daemon, fetch_model, make_video, wait_for

CONFIG = """
[search]
enabled = true

[classifiers.colour]
prompts = { red = "a red square", blue = "a blue square" }

[defaults]
health = []
classifiers = ["colour"]
lines.door = { points = [[0.5, 0], [0.5, 1]], snapshot = true }
"""
CAMERAS = {"north": "red", "south": "blue", "west": "red"}
# Views are shed while frames are late, so the frames are small and few.
SQUARE = "color=0xb0b0b0:192x144:2[a];color={}:48x48:2[b];[a][b]overlay=72+56*sin(t/2):48+32*cos(t/2)"
LEVELS = {"red": [255, 0, 0], "blue": [0, 0, 255]}


class Search(BrowserTest):
    @classmethod
    def setUpClass(cls):
        fetch_model("siglip2-base")
        daemon = Daemon(CONFIG + "".join(f'[streams.{name}]\nurl = "{colour}.mkv"\n' for name, colour in CAMERAS.items()))
        for colour in LEVELS:
            make_video(daemon.folder / f"{colour}.mkv", SQUARE.format(colour))
        cls.daemon = cls.enterClassContext(daemon)
        for name, colour in CAMERAS.items():
            wait_for(f"the colour on {name}", partial(daemon.events, f"stream={name}&attributes=colour:{colour}"))

    def test_tracks_are_found_by_text_and_by_example_and_lead_to_their_events(self):
        self.until("the index", lambda: self.daemon.api("search/status")["ready"])
        self.until("their embeddings", lambda: {each["stream"] for each in self.daemon.api("search?text=square&limit=200")["results"]} == set(CAMERAS))
        self.open("search")
        self.screenshot("start")
        best = self.page.locator(".result").first
        for colour in ["blue", "red"]:
            self.field("Description").fill(f"a {colour} square")
            self.field("Description").press("Enter")
            self.until(f"a {colour} result", lambda colour=colour: best.locator("canvas.loaded").evaluate(COUNT_COLOUR, LEVELS[colour]) > 1000)
        self.screenshot("text")
        self.field("Camera").fill("north")
        expect(self.page.locator(".result", has_text="south")).to_have_count(0)
        expect(best).to_contain_text("north")
        best.get_by_text("More like this").click()
        self.field("Camera").fill("south,west")
        expect(best).to_contain_text("west")
        self.screenshot("like")

        self.send_to_colleague(PHONE)
        expect(self.page.locator(".result").first).to_contain_text("west")
        self.assert_fits_the_screen()
        self.screenshot("phone")
        self.page.locator(".picture-link").first.tap()
        self.page.locator(".events li", has_text="appeared").first.tap()
        expect(self.page.get_by_role("dialog")).to_contain_text("colour: red")
        self.page.get_by_role("dialog").get_by_role("link", name="More like this").tap()
        expect(self.page.locator(".result").first).to_contain_text(re.compile("north|west"))
        expect(self.page.get_by_role("dialog")).to_have_count(0)

        self.field("Description").fill("square " * 500)
        self.press("Search")
        self.sees("The search failed")

    def test_attributes_are_shown_and_filter_events_counts_rules_and_alerts(self):
        self.open("camera?name=south")
        self.sees_caption("colour: blue")
        self.screenshot("live")
        self.follow("Events")
        self.field("Attribute").select_option("colour: blue")
        self.until("only the blue camera's events", lambda: set(self.page.locator(".events .quiet a").all_text_contents()) == {"south"})
        expect(self.page.locator(".events .chip").first).to_have_text("colour: blue")
        self.screenshot("events")
        self.follow("Counts")
        self.field("Attribute").select_option("colour: blue")
        expect(self.page.locator("tbody tr", has_text=re.compile("[1-9]")).locator("th")).to_have_text(["south"])

        self.go("camera/rules?name=south")
        self.press("Line")
        for key in ["Space", "Shift+ArrowDown", "Space"]:
            self.page.keyboard.press(key)
        self.field("red").check()
        self.screenshot("rule")
        self.save()
        self.assertIn(self.daemon.api("streams/south")["lines"]["line-1"]["attributes"], [{"colour": "red"}, {"colour": ["red"]}])

        self.go("alert")
        self.field("Name").fill("blue")
        self.field("blue").check()
        self.press("Add alert")
        self.follow("Raised alerts")
        expect(self.page.locator(".events .quiet a").first).to_have_text("south")
