"""The wall, a camera's page, events and counts, with one daemon that no test changes."""

import re
import signal
from datetime import UTC, datetime, timedelta

from browser import COUNT_COLOUR, MARKUP, PHONE, BrowserTest
from playwright.sync_api import expect
from servers import TIMEOUT_SECONDS, TOKENS, Daemon, refusing_address

CONFIG = """
[streams.gone]
url = "{refusing}/hidden-path"

[streams."süd"]
url = "ball.mkv"
health = []
clip_before_seconds = 2
clip_after_seconds = 4

[streams."süd".lines.door]
points = [[0.5, 0], [0.5, 1]]
snapshot = true
clip = true

[streams."süd".zones.'{markup}']
points = [[0, 0], [0.4, 0], [0.4, 1], [0, 1]]

[alerts.watch]
zones = ['{markup}']
cooldown_seconds = 3600
"""
# Counts neighbouring channels that differ widely, as none do in the grey video.
COLOURED = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .reduce((count, level, at, all) => count + (at % 4 < 2 && Math.abs(level - all[at + 1]) > 40), 0)"""
LINE_COLOUR = [255, 201, 77]
RECORD_LAST_ANSWER = """const realFetch = fetch;
    window.fetch = (...all) => realFetch(...all).then((response) => ((window.lastAnswer = performance.now()), response));"""


class Viewing(BrowserTest):
    @classmethod
    def setUpClass(cls):
        cls.refusing = cls.enterClassContext(refusing_address())
        cls.daemon = cls.enterClassContext(Daemon(CONFIG.format(refusing=cls.refusing, markup=MARKUP)))

    def pretend(self, change):
        """Gives the page `change(status)` as the list of streams, and the real camera's pictures for each."""
        status = self.until("the camera", lambda: next((each for each in self.daemon.api("streams") if each["state"] == "up"), None))
        self.page.route("**/api/v1/streams?*", lambda route: route.fulfill(json={"streams": change(status), "missing": []}))
        real = f"{self.daemon.address}/api/v1/streams/s%C3%BCd/view?width=64"
        self.page.route("**/view?*", lambda route: route.continue_(url=real))

    def views(self):
        return [int(found[1]) for url in self.requests if (found := re.search(r"streams/cam-(\d+)/view", url))]

    def test_signing_in_and_out(self):
        answer = self.page.goto(self.daemon.address)
        self.assertIn("default-src 'none'", answer.headers["content-security-policy"])
        self.sign_in("tulip")
        self.sees("That token was refused.")
        self.screenshot("refused")
        self.sign_in("reader")
        expect(self.page.locator(".tile .badge")).to_have_text(["Down", "Live"])
        self.press("Sign out")
        expect(self.field("Token")).to_be_visible()
        expect(self.page.locator(".tile")).to_have_count(0)
        self.assertEqual(self.page.evaluate("sessionStorage.length + localStorage.length"), 0)

        self.page.goto(f"{self.daemon.address}/#token={TOKENS['admin']}")
        expect(self.page.locator(".tile canvas[data-frame]")).to_have_count(1)
        self.assertEqual(self.page.url, f"{self.daemon.address}/#/")

    def test_a_camera_that_is_down_says_where_it_is_what_to_do_and_when_it_is_tried(self):
        self.open()
        self.field("Show").select_option("Need attention")
        expect(self.page.locator(".tile h2")).to_have_text(["gone"])
        self.page.locator(".tile").click()
        outage = self.page.locator(".stage .callout.bad")
        for words in ["refused the connection", "Check the port", self.refusing, "Next attempt at"]:
            expect(outage).to_contain_text(words)
        self.assertNotRegex(self.page.locator("main").inner_text(), "resource|hidden-path")
        expect(self.page.locator(".facts div", has_text="Objects in view")).to_contain_text("Unknown")
        outage.get_by_text("Technical details").click()
        for _ in range(2):
            self.page.wait_for_event("requestfinished", lambda request: "/api/v1/streams?" in request.url)
        self.assertTrue(outage.locator("pre").is_visible(), "a refresh closed the details")
        self.screenshot("camera")
        self.page.go_back()
        expect(self.page.locator(".tile h2")).to_have_text(["gone"])

    def test_of_1000_cameras_only_those_in_sight_are_fetched(self):
        self.pretend(lambda status: [status | {"name": name} for name in sorted(f"cam-{number}" for number in range(1000))])
        self.open()
        expect(self.page.locator(".tile h2")).to_have_text([f"cam-{number}" for number in range(1000)])
        self.until("a second round", lambda: self.views().count(0) >= 2)
        self.assertLess(max(self.views()), 12)
        self.screenshot("top")

        self.page.locator(".tile").last.scroll_into_view_if_needed()
        self.until("the last tile", lambda: 999 in self.views())
        self.requests.clear()
        self.until("a second round", lambda: self.views().count(999) >= 2)
        self.assertGreater(min(self.views()), 980)
        self.assertLess(self.page.locator("canvas").count(), 20)

        self.page.locator(".tile").last.click()
        expect(self.page.locator("h1")).to_have_text("cam-999")
        self.assertEqual(self.page.evaluate("scrollY"), 0)
        self.page.go_back()
        expect(self.page.locator(".tile").last).to_be_in_viewport()

        self.field("Search cameras").fill("123")
        expect(self.page.locator(".tile h2")).to_have_text(["cam-123"])
        expect(self.page.locator(".tile canvas[data-frame]")).to_have_count(1)
        self.requests.clear()
        self.until("a second round", lambda: len(self.views()) >= 2)
        self.assertEqual(set(self.views()), {123})

    def test_markup_stays_text(self):
        self.pretend(lambda status: [status | {"name": MARKUP, "node": MARKUP, "health": ["out_of_focus"]}])
        event = {"id": "1", "type": "zone_entered", "time": "2026-05-04T09:30:00Z", "track": 1, "attributes": {MARKUP: MARKUP}}
        events = [event | {"stream": MARKUP, "label": MARKUP, "zone": MARKUP}]
        self.page.route("**/api/v1/events?*", lambda route: route.fulfill(json={"events": events}))
        self.open()
        expect(self.page.locator(".tile h2")).to_have_text(MARKUP)
        expect(self.page.locator(".tile .badge")).to_have_text("Out of focus")
        self.page.locator(".tile").click()
        expect(self.page.locator("h1")).to_have_text(MARKUP)
        expect(self.page.locator(".today dt.zone")).to_have_text(MARKUP)
        expect(self.page.locator(".events .open")).to_have_text(f"{MARKUP} #1 entered {MARKUP}")
        expect(self.page.locator(".events .chip")).to_have_text(f"{MARKUP}: {MARKUP}")
        expect(self.page.locator("main img, main b")).to_have_count(0)

    def test_each_switch_draws_its_layer(self):
        self.open("camera?name=süd&layers=none")
        canvas = self.page.locator("canvas[data-frame]")
        for name in ["Boxes", "Trails", "Lines and zones", "Flow", "Motion mask", "Corners"]:
            self.until("a bare picture", lambda: canvas.evaluate(COLOURED) == 0)
            self.press(name)
            self.until(name, lambda: canvas.evaluate(COLOURED) > 0)
            self.press(name)

    def test_filters_are_in_the_address_and_back_undoes_one_at_a_time(self):
        self.open("events")
        rows = self.page.locator(".events .open")
        self.field("Label").fill("Motion")
        expect(self.page).to_have_url(re.compile("label=[Mm]otion"))
        self.field("Type").select_option("Line crossed")
        self.field("Time").select_option("Last 10 minutes")
        expect(rows.first).to_contain_text("crossed door")
        self.screenshot("list")
        self.field("Time").select_option("Yesterday")
        self.field("Rule").fill("nothing")
        expect(self.page).to_have_url(re.compile("rule=nothing"))
        self.sees("No stored event passes these filters.")
        self.page.go_back()
        self.page.go_back()
        expect(self.field("Time")).to_have_value("10m")
        expect(self.field("Rule")).to_have_value("")
        expect(rows.first).to_contain_text("crossed door")

        self.page.locator(".events .quiet a").first.click()
        expect(self.page.locator("h1")).to_have_text("süd")
        self.page.go_back()
        expect(self.field("Type")).to_have_value("line_crossed")
        self.send_to_colleague()
        expect(self.field("Label")).to_have_value(re.compile("[Mm]otion"))
        expect(self.page.locator(".events .open").first).to_contain_text("crossed door")

    def test_a_date_without_a_time_counts_as_that_whole_day(self):
        self.use(PHONE, timezone_id="UTC")
        self.open("events")
        first = self.daemon.events("limit=1000")[-1]
        day = datetime.fromisoformat(first["time"]).astimezone(UTC).date()
        self.field("Time").select_option("custom")
        self.field("Until date").fill(str(day - timedelta(days=1)))
        self.sees("No events")
        self.field("Until date").fill(str(day))
        expect(self.page.locator(".events li").first).to_be_visible()
        self.assert_fits_the_screen()
        self.screenshot("phone")
        self.field("Until date").clear()
        self.field("From date").fill(str(day + timedelta(days=2)))
        self.sees("No events")

        self.send_to_colleague(timezone_id="Asia/Tokyo")
        expect(self.field("From time")).to_have_value("09:00")

    def test_rows_stay_put_under_the_pointer(self):
        self.open("events")
        top = self.page.locator(".events li").first
        top.hover()
        before = (top.locator(".open").get_attribute("href"), top.bounding_box())
        fresh = self.page.get_by_role("button", name=re.compile("new event"))
        expect(fresh).to_be_visible()
        self.assertEqual((top.locator(".open").get_attribute("href"), top.bounding_box()), before)
        self.screenshot("held")
        fresh.hover()
        expect(fresh).not_to_have_text(fresh.text_content())
        self.assertEqual(top.locator(".open").get_attribute("href"), before[0])
        fresh.click()
        expect(top.locator(".open")).not_to_have_attribute("href", before[0])

    def test_an_event_opened_before_its_clip_keeps_its_picture_and_then_gets_the_clip(self):
        self.open("events?types=line_crossed")
        [event] = self.until("a crossing", lambda: [each for each in self.daemon.events("types=line_crossed&limit=1") if "clip" not in each])
        self.go(f"events?types=line_crossed&event={event['id']}")
        picture = self.page.get_by_alt_text("The event's picture")
        picture.evaluate("image => image.decode()")
        for marked, colour in {"the object": [235, 45, 45], "the line": [240, 210, 50]}.items():
            self.assertGreater(picture.evaluate(COUNT_COLOUR, colour), 20, f"{marked} is not marked")
        expect(self.button("Clip")).to_be_visible()
        expect(picture).to_be_visible()
        self.screenshot("picture")

        self.press("Clip")
        video = self.page.locator("video")
        self.until("the clip to play", lambda: video.evaluate("video => video.currentTime > 0 && !video.paused"))
        self.press("Go to the moment of the event")
        left_edge = """video => {
            const context = new OffscreenCanvas(160, 120).getContext("2d");
            context.drawImage(video, 0, 0);
            return Math.min(...context.getImageData(0, 0, 160, 120).data.reduce((xs, level, at) => (at % 4 === 0 && level > 200 && xs.push((at / 4) % 160), xs), []));
        }"""
        # The square moves by 11 pixels a frame there.
        self.until("the event's frame", lambda: abs(video.evaluate(left_edge) - event["box"][0]) < 8)
        self.assertTrue(video.evaluate("video => video.paused"))
        self.screenshot("clip")

        self.press("Copy link")
        address = self.page.evaluate("navigator.clipboard.readText()")
        self.use(PHONE)
        self.open(address.split("#/")[1], "reader")
        expect(self.page.get_by_role("dialog")).to_contain_text(f"Motion #{event['track']} crossed door")
        self.screenshot("phone")
        self.press("Close")
        expect(self.page).to_have_url(f"{self.daemon.address}/#/events")
        expect(self.page.get_by_role("dialog")).to_have_count(0)
        self.page.goto(address[:-3])
        self.sees("its link may be incomplete")

    def test_an_alert_is_listed_with_its_pictures_and_leads_to_its_track(self):
        self.open("events?types=alert")
        row = self.page.locator(".events li:has(canvas.loaded)")
        expect(row).to_have_count(1)
        expect(row).to_contain_text("Alert watch: Motion")
        expect(row).to_contain_text(f"entered {MARKUP}")
        row.click()
        with self.page.expect_download() as download:
            self.press("Save crop")
        self.assertEqual(download.value.path().read_bytes()[:2], b"\xff\xd8")
        self.follow("Events of this track")
        self.sees("The events of one track")
        self.sees("appeared")

    def test_counts_have_totals_a_chart_and_a_csv_file(self):
        self.open("counts")
        expect(self.page.locator("tbody tr", has_text="door")).to_contain_text(re.compile(r"[1-9]"))
        self.screenshot("all")
        self.follow("süd")
        expect(self.page.locator(".total", has_text=MARKUP)).to_contain_text(re.compile(r"[1-9]\d* entered"))
        self.field("Time").select_option("Last hour")
        self.sees("per minute")
        expect(self.page.locator(".chart h2")).to_have_text([MARKUP, "door"])
        with self.page.expect_download() as download:
            self.press("Download CSV")
        self.assertIn(",süd,", download.value.path().read_text(encoding="utf-8"))

    def test_on_a_phone(self):
        self.use(PHONE)
        self.open()
        self.page.get_by_role("link", name=re.compile("süd")).scroll_into_view_if_needed()
        self.sees_caption("door")
        self.screenshot("wall")
        self.page.get_by_role("link", name=re.compile("süd")).tap()
        canvas = self.page.locator(".stage canvas[data-frame]")
        expect(canvas).to_be_in_viewport(ratio=1)
        self.assertEqual(self.page.evaluate("scrollY"), 0)
        self.screenshot("camera")
        for name in ["Boxes", "Trails"]:
            self.press(name)
        right_of_the_line = """canvas => {
            const part = new OffscreenCanvas(20, 20);
            part.getContext("2d").drawImage(canvas, -canvas.width / 2 - 5, -canvas.height / 2 + 10);
            return part;
        }"""
        self.assertGreater(canvas.evaluate_handle(right_of_the_line).evaluate(COUNT_COLOUR, LINE_COLOUR), 5, "the line has no arrow")

        self.page.locator(".events li").first.tap()
        expect(self.page.get_by_role("dialog")).to_be_visible()
        self.page.go_back()
        expect(self.page.get_by_role("dialog")).to_have_count(0)
        expect(self.page.locator("h1")).to_have_text("süd")

        pages = {"events": ".events li", "counts": "tbody tr", "counts?stream=süd": ".plot", "search": ".notice", "alerts": "tbody tr", "alert": ".panel", "system": ".facts"}
        pages |= {"camera/new": ".panel", "camera/settings?name=süd": ".callout", "camera/rules?name=süd&shape=lines.door": ".handle", "?view=list": ".list .badge"}
        for route, content in pages.items():
            with self.subTest(route):
                self.go(route)
                expect(self.page.locator(content).first).to_be_visible()
                self.assert_fits_the_screen()
                self.screenshot(re.sub(r"\W", "-", route))

    def test_a_token_without_pictures_gets_all_the_rest(self):
        self.open("", "events")
        expect(self.page.locator(".list .tile .badge")).to_have_text(["Down", "Live"])
        expect(self.page.locator(".bar nav a")).to_have_text(["Cameras", "Events", "Counts", "System"])
        self.screenshot("wall")
        self.page.locator(".tile").last.click()
        self.sees("This token may not see pictures.")
        expect(self.page.locator(".today")).to_contain_text(re.compile(r"[1-9]\d* in"))
        self.screenshot("camera")
        self.page.locator(".events li", has_text="crossed").first.click()
        expect(self.page.get_by_role("dialog")).to_contain_text("crossed door")
        self.go("counts?stream=süd")
        expect(self.page.locator(".plot")).to_have_count(2)
        self.go("search")
        self.sees("This token may not see")
        self.assertEqual([url for url in self.requests if re.search(r"/view\?|\.jpg|\.mp4", url)], [])

    def test_a_frozen_daemon_is_not_live(self):
        self.page.clock.install()
        self.page.add_init_script(RECORD_LAST_ANSWER)
        self.open("camera?name=süd")
        state = self.page.locator(".head .badge")

        def becomes(words):
            """The page's own clock decides, so that a busy machine cannot fail the test."""
            self.until(words, lambda: state.text_content() == words or self.page.clock.run_for(250))

        expect(state).to_have_text("Live")
        self.page.clock.pause_at(self.page.evaluate("Date.now()") / 1000 + TIMEOUT_SECONDS)
        becomes("Live")
        self.daemon.process.send_signal(signal.SIGSTOP)
        try:
            becomes("Unknown")
            self.assertLessEqual(self.page.evaluate("performance.now() - lastAnswer"), 5000)
            self.assertIn("does not answer", self.page.locator("#banners").text_content())
            self.screenshot("frozen")
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)
        self.page.clock.resume()
        expect(state).to_have_text("Live")
        expect(self.page.locator(".banner")).to_have_count(0)
