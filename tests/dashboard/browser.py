"""The base of the tests: a page that must raise no error, and fetch from no other host."""

import atexit
import functools
import os
import shutil
import time
import unittest
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright
from servers import TIMEOUT_SECONDS, TOKENS, wait_for

FILES = Path(__file__).parents[2] / "src/http/dashboard"
MARKUP = '<img src=x onerror=alert(1)><b>"a.b"</b>'
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Collects what is written on canvases.
RECORD_CAPTIONS = """window.captions = new Set();
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (...all) { captions.add(all[0]); fillText.apply(this, all); };"""
# Counts the pixels of an image or a canvas that are near a colour.
COUNT_COLOUR = """(source, colour) => {
    const [width, height] = [source.naturalWidth ?? source.width, source.naturalHeight ?? source.height];
    const context = new OffscreenCanvas(width, height).getContext("2d");
    context.drawImage(source, 0, 0);
    const { data } = context.getImageData(0, 0, width, height);
    return data.filter((_, at) => at % 4 === 0 && colour.every((level, channel) => Math.abs(data[at + channel] - level) < 60)).length;
}"""


@functools.cache
def chromium():
    playwright = sync_playwright().start()
    atexit.register(playwright.stop)
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def new_page(**options):
    # Where it is about noon, so that no test of today's totals runs across midnight.
    options.setdefault("timezone_id", f"Etc/GMT{time.gmtime().tm_hour - 12:+}")
    page = chromium().new_page(permissions=["clipboard-read", "clipboard-write"], locale="en-GB", **options)
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    if os.environ.get("DASHBOARD_FROM_DISK"):
        page.route(lambda url: urlsplit(url).path == "/", lambda route: route.fulfill(response=route.fetch(), path=FILES / "index.html"))
        page.route("**/assets/**", lambda route: route.fulfill(path=FILES / route.request.url.split("/assets/")[1]))
    return page


class BrowserTest(unittest.TestCase):
    """A subclass sets `daemon`."""

    def setUp(self):
        self.faults, self.requests, self.pages = [], [], []
        self.use(DESKTOP)

    def tearDown(self):
        self.screenshot("end")
        for page in self.pages:
            page.unroute_all(behavior="ignoreErrors")
            page.close()
        self.assertEqual(self.faults, [])

    def use(self, device, **options):
        """Continues in a new browser, which has no token."""
        self.page = new_page(**device, **options)
        self.pages.append(self.page)
        self.page.add_init_script(RECORD_CAPTIONS)
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", lambda line: "Security Policy" in line.text and self.faults.append(line.text))
        self.page.on("request", self.note)

    def note(self, request):
        if not request.url.removeprefix("blob:").startswith((self.daemon.address, "data:")):
            self.faults.append(f"it fetched {request.url}")
        self.requests.append(request.url)

    def screenshot(self, name):
        if folder := os.environ.get("DASHBOARD_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{self._testMethodName[5:45]}-{name}.png"))

    def until(self, what, probe):
        return wait_for(what, probe, lambda seconds: self.page.wait_for_timeout(seconds * 1000))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def sees(self, words):
        expect(self.page.get_by_text(words).filter(visible=True).first).to_be_visible()

    def sees_caption(self, words):
        self.until(f"the caption {words}", lambda: any(words in caption for caption in self.page.evaluate("[...captions]")))

    def sign_in(self, who):
        self.field("Token").fill(TOKENS.get(who, who))
        self.page.get_by_role("dialog").get_by_role("button", name="Sign in").click()

    def open(self, route="", who="admin"):
        self.page.goto(f"{self.daemon.address}/#/{route}")
        self.sign_in(who)
        expect(self.button("Sign out")).to_be_visible()

    def go(self, route):
        self.page.goto(f"{self.daemon.address}/#/{route}")

    def send_to_colleague(self, device=DESKTOP, **options):
        address = self.page.url
        self.use(device, **options)
        self.open(address.split("#/")[1], "reader")

    def save(self):
        self.press("Save")
        self.sees("Saved, and in force.")

    def assert_fits_the_screen(self):
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), PHONE["viewport"]["width"])
