"""Adding cameras, drawing rules and setting up alerts, each with a daemon of its own."""

import math
import re
import tomllib

from browser import COUNT_COLOUR, MARKUP, PHONE, BrowserTest
from playwright.sync_api import expect
from servers import TOKEN_FILES, Daemon, camera, fetch_model, refusing_address

PASSWORD = "p@ss:w/rd #1"
FILE_CAMERA = """
[streams.gate]
url = "ball.mkv"
health = []

[streams.gate.lines.door]
points = [[0.5, 0], [0.5, 1]]

[streams.gate.masks.window]
points = [[0, 0], [0.1, 0], [0, 0.1]]
"""


class Editing(BrowserTest):
    def start(self, config=FILE_CAMERA, **options):
        self.daemon = self.enterContext(Daemon(config, **options))

    def keys(self, name="gate"):
        return self.daemon.api(f"streams/{name}")

    def place(self, x, y):
        self.page.locator("canvas[data-frame]").wait_for()
        self.page.locator(".surface").scroll_into_view_if_needed()
        box = self.page.locator(".surface").bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def draw(self, tool, name, points):
        self.press(tool)
        for point in points:
            self.page.mouse.click(*self.place(*point))
        if name:
            self.field("Name").fill(name)

    def drag(self, start, end):
        self.page.mouse.move(*self.place(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(*end), steps=3)
        self.page.mouse.up()

    def select(self, name):
        self.page.locator(".shapes button", has_text=name).click()

    def assert_near(self, found, expected):
        for one, other in zip(found, expected, strict=True):
            self.assertLess(math.dist(one, other), 0.01, found)

    def error_at(self, label):
        return self.page.locator(".field", has=self.field(label)).locator(".field-error")

    def test_a_camera_is_tested_added_given_a_line_kept_through_a_crash_disabled_and_deleted(self):
        self.start("")
        url, refusing = self.enterContext(camera(f"guard:{PASSWORD}")), self.enterContext(refusing_address())
        self.open()
        self.screenshot("empty")
        self.follow("Add the first camera")
        self.field("Name").fill("front door")
        self.field("Address").fill("ball.mkv")
        self.press("Test connection")
        expect(self.error_at("Address")).to_be_visible()
        expect(self.field("Address")).to_be_focused()
        self.field("Address").fill(refusing)
        self.press("Test connection")
        self.sees("refused the connection")
        self.screenshot("refused")
        self.field("Address").fill(url)
        self.press("Test connection")
        expect(self.page.locator(".callout.bad code")).to_have_text(["username", "password"])
        self.field("Username").fill("guard")
        self.field("Password").fill(PASSWORD)
        self.press("Test connection")
        self.sees("160×120")
        self.until("the preview", lambda: self.page.get_by_alt_text("The camera's picture").evaluate("image => image.naturalWidth") == 160)
        self.screenshot("tested")
        self.press("Add camera")
        expect(self.error_at("Name")).to_be_visible()
        self.field("Name").fill("front")
        self.press("Add camera")
        expect(self.page.locator(".head .badge")).to_have_text("Live")

        self.follow("Draw a line or a zone to count")
        self.draw("Line", "door", [(0.5, 0.05), (0.5, 0.95)])
        self.field("Snapshot").check()
        self.save()
        expect(self.page.locator(".shapes")).to_contain_text(re.compile(r"Today [1-9]\d* in · [1-9]"))
        self.screenshot("counting")
        self.follow("Live")
        expect(self.page.locator(".events li:has(canvas.loaded)").first).to_contain_text("crossed door")

        self.follow("Settings")
        expect(self.field("Password")).to_have_attribute("placeholder", "Stored, and not shown")
        self.assertNotIn(PASSWORD, self.page.content())
        self.press("Test connection")
        self.sees("160×120")
        self.field("Enabled").uncheck()
        self.daemon.kill()
        self.press("Save")
        self.sees("Your edits are still here")
        self.daemon.start()
        expect(self.page.locator(".head .badge")).to_have_text("Live")
        self.save()
        self.follow("Cameras")
        expect(self.page.locator(".tile .badge")).to_have_text("Disabled")
        self.page.locator(".tile").click()
        self.follow("Settings")
        self.field("Enabled").check()
        self.save()
        expect(self.page.locator(".head .badge")).to_have_text("Live")

        self.follow("System")
        with self.page.expect_download() as download:
            self.press("Export as TOML")
        exported = download.value.path().read_text()
        self.assertTrue(tomllib.loads(exported)["streams"]["front"]["lines"]["door"]["snapshot"])
        self.assertNotIn(PASSWORD, exported)
        self.screenshot("system")

        self.page.go_back()
        self.press("Delete camera")
        self.screenshot("confirm")
        self.press("Delete")
        self.sees("No cameras yet")
        self.assertEqual(self.daemon.api("streams"), [])

    def test_todays_totals_outlive_a_restart(self):
        self.start()
        self.open("camera?name=gate")
        today = self.page.locator(".today dd")
        expect(today).to_have_text(re.compile(r"[2-9] in"))
        self.daemon.restart()
        self.page.reload()
        expect(today).to_contain_text(" in")
        self.assertRegex(today.text_content(), r"^([2-9]|\d\d+) in")
        self.follow("Cameras")
        expect(self.page.locator(".tile .line")).to_be_visible()
        self.assertRegex(self.page.locator(".tile .line").text_content(), r"Today ([2-9]|\d\d+) in")

    def test_drawing_every_kind_of_shape_on_a_camera_of_a_file(self):
        self.start()
        config = self.daemon.config.read_text()
        self.open("camera/rules?name=gate")
        self.sees("wins over the file")
        area, ground = [(0.1, 0.3), (0.4, 0.3), (0.4, 0.7)], [(0.1, 0.9), (0.9, 0.9), (0.7, 0.75), (0.3, 0.75)]
        self.draw("Zone", MARKUP, [*area, area[0]])
        self.press("Add motion")
        self.field("Clip").check()
        self.drag((0.4, 0.7), (0.45, 0.65))
        self.drag((0.35, 0.4), (0.35, 0.3))
        self.drag((0.25, 0.2), (0.25, 0.1))
        self.page.get_by_text("Stays, speed and direction").click()
        self.field("Report objects that go the wrong way").check()
        self.field("Speed limit, in km/h").fill("30")
        self.screenshot("zone")
        self.draw("Ignored region", "__proto__", [(0.9, 0.5), (0.95, 0.5), (0.95, 0.6)])
        self.draw("Privacy mask", "keypad", [(0.6, 0.05), (0.95, 0.05), (0.95, 0.4), (0.6, 0.4)])
        self.press("Finish")
        self.press("Save")
        expect(self.error_at("Speed limit, in km/h")).to_contain_text("ground")
        self.screenshot("error")

        self.draw("Ground points", None, ground)
        metres = [[0, 0], [7, 0], [7, 40], [0, 40]]
        for number, point in enumerate(metres, 1):
            for axis, value in zip("xy", point):
                self.field(f"Point {number}: {axis}, in metres").fill(str(value))
        self.screenshot("ground")
        self.select("window")
        self.sees("only the file can change it")
        self.select("door")
        self.press("Delete line")
        self.save()
        keys = self.keys()
        zone = keys["zones"][MARKUP]
        self.assert_near(zone["points"], [(0.1, 0.2), (0.25, 0.1), (0.4, 0.2), (0.45, 0.55)])
        self.assertEqual([zone["labels"], zone["clip"], zone["speed_limit_kmh"], len(zone["direction"])], [["motion"], True, 30, 2])
        self.assert_near(keys["ground"]["points"], ground)
        self.assertEqual([keys["ground"]["metres"], list(keys["ignore"])], [metres, ["__proto__"]])
        expect(self.page.locator("main img, main b")).to_have_count(0)

        self.go("camera?name=gate&layers=boxes")
        self.sees_caption("km/h")
        canvas = self.page.locator("canvas[data-frame]")
        self.assertGreater(canvas.evaluate(COUNT_COLOUR, [-30, -30, -30]), 0.11 * canvas.evaluate("canvas => canvas.width * canvas.height"))

        self.daemon.restart()
        self.go("camera/rules?name=gate")
        self.select("keypad")
        self.field("Name").fill("till")
        self.save()
        [status] = self.daemon.api("streams")
        self.assertEqual([status["lines"], [mask["name"] for mask in status["masks"]]], [[], ["till", "window"]])

        self.follow("Settings")
        expect(self.field("Address")).to_be_disabled()
        self.screenshot("settings")
        self.press("Return to the file's settings")
        self.press("Return to the file")
        expect(self.button("Return to the file's settings")).to_have_count(0)
        self.assertEqual(list(self.keys()["lines"]), ["door"])
        self.assertEqual(self.daemon.config.read_text(), config)

    def test_drawing_from_the_keyboard(self):
        self.start()
        self.open("camera/rules?name=gate")
        self.page.locator("canvas[data-frame]").wait_for()

        def type_keys(keys):
            for key in keys.split():
                self.page.keyboard.press(key)

        def tab_to(target):
            for _ in range(60):
                if target.evaluate("target => target === document.activeElement"):
                    return
                type_keys("Tab")
            self.fail(f"Tab does not reach {target}")

        tab_to(self.button("Zone"))
        type_keys("Enter Space Shift+ArrowRight Shift+ArrowRight Space Shift+ArrowUp Space Backspace Shift+ArrowDown Shift+ArrowDown")
        self.screenshot("cross")
        type_keys("Space Enter ArrowUp Tab ArrowLeft ArrowLeft")
        tab_to(self.button("Add a point after point 3"))
        type_keys("Enter Shift+ArrowDown Shift+Tab Delete")
        tab_to(self.field("Name"))
        self.page.keyboard.type("yard")
        type_keys("Enter")
        self.sees("Saved, and in force.")
        self.assert_near(self.keys()["zones"]["yard"]["points"], [(0.48, 0.49), (0.7, 0.49), (0.59, 0.64)])

    def test_drawing_on_a_phone(self):
        self.start()
        self.use(PHONE)
        self.open("camera/rules?name=gate")
        self.button("Line").tap()
        points = [(0.2, 0.3), (0.8, 0.6)]
        for point in points:
            self.page.touchscreen.tap(*self.place(*point))
        self.page.touchscreen.tap(*self.place(0.5, 0.45))
        expect(self.page.locator(".handle.points")).to_have_count(3)
        self.screenshot("drawn")
        self.button("Remove the filled point").tap()
        self.button("Swap in and out").tap()
        self.save()
        self.assert_near(self.keys()["lines"]["line-1"]["points"], points[::-1])

    def test_a_conflict_is_shown_and_loses_no_work(self):
        self.start()
        self.open("camera/rules?name=gate")
        self.draw("Line", "mine", [(0.2, 0.2), (0.2, 0.8)])
        self.select("door")
        self.drag((0.5, 0.3), (0.7, 0.3))
        self.field("Snapshot").check()
        self.follow("Events")
        self.sees("You have unsaved changes")
        theirs = [[0.4, 0.0], [0.4, 1.0]]
        self.daemon.edit("streams/gate", lambda keys: keys["lines"].update(door={"points": theirs}, theirs={"points": [[0.9, 0], [0.9, 1]]}))
        self.page.locator(".banner a").click()
        self.press("Save")
        self.sees("Someone else changed this camera")
        expect(self.page.locator(".clash strong")).to_have_text(["lines › door › points"])
        self.assertEqual(sorted(self.keys()["lines"]), ["door", "theirs"])
        self.screenshot("conflict")
        self.press("Take theirs")
        self.save()
        lines = self.keys()["lines"]
        self.assertEqual(sorted(lines), ["door", "mine", "theirs"])
        self.assertEqual([lines["door"]["points"], lines["door"]["snapshot"]], [theirs, True])

    def test_edits_made_during_a_conflict_or_around_a_slow_save_are_kept(self):
        self.start()
        self.open("camera/settings?name=gate")
        more, priority = self.page.get_by_text("Clips, health and load"), self.field("Priority under overload")
        more.click()
        priority.fill("2")
        self.daemon.edit("streams/gate", lambda keys: keys.update(priority=3))
        self.press("Save")
        self.sees("Theirs: 3")
        priority.fill("4")
        self.press("Keep mine")
        expect(priority).to_have_value("4")

        held = []
        self.page.route("**/api/v1/streams/gate", lambda route: held.append(route), times=1)
        self.press("Save")
        self.until("the save", lambda: held)
        self.follow("Live")
        self.follow("Settings")
        self.sees("Loading…")
        held[0].continue_()
        more.click()
        priority.fill("5")
        self.save()
        self.assertEqual(self.keys()["priority"], 5)

    def test_an_alert_is_set_up_raised_changed_and_deleted(self):
        self.start(FILE_CAMERA + '[sinks.log]\nkind = "jsonl"\npath = "log.jsonl"\n[alerts.fixed]\ntypes = ["stream_down"]')
        self.open("alerts")
        self.follow("fixed")
        self.sees("the file wins")
        expect(self.field("Camera down")).to_be_visible()
        expect(self.button("Save")).to_be_hidden()
        self.page.go_back()
        self.follow("Add alert")
        self.field("Name").fill(" ")
        self.press("Add alert")
        expect(self.field("Name")).to_be_focused()
        self.field("Name").fill("fixed")
        self.press("Add door")
        self.field("Labels").fill("Motion")
        self.field("log").check()
        self.press("Limit to certain hours")
        for label in ["From", "To"]:
            self.field(label).clear()
        self.field("Time zone").fill("Mars/Olympus")
        self.press("Add alert")
        expect(self.error_at("Name")).to_contain_text("Another alert has this name")
        self.field("Name").fill("visitor")
        self.press("Add alert")
        expect(self.error_at("Time zone")).to_be_visible()
        self.screenshot("form")
        self.field("Time zone").fill("UTC")
        self.press("Add alert")
        self.page.locator("tr", has_text="visitor").get_by_text("Raised alerts").click()
        expect(self.page.locator(".events li").first).to_contain_text("Alert visitor: Motion")

        self.go("camera/rules?name=gate&shape=lines.door")
        self.press("Delete line")
        self.press("Save")
        self.sees("the alert visitor would break")
        self.press("Discard")

        self.go("alert?name=visitor")
        expect(self.field("log")).to_be_checked()
        self.field("Cooldown, in seconds").fill("5")
        self.save()
        self.assertEqual(self.daemon.api("alerts/visitor")["cooldown_seconds"], 5)
        self.press("Delete alert")
        self.press("Delete")
        expect(self.page.locator("tbody th")).to_have_text(["fixed"])

    def test_choosing_what_to_detect(self):
        fetch_model("detr")
        self.start()
        self.open("camera/settings?name=gate")
        self.press("Add person")
        self.field("Objects").fill("Dog, unicorn")
        self.field("Objects").press("Enter")
        self.field("Model").select_option("detr")
        self.press("Save")
        expect(self.error_at("Objects")).to_contain_text("unicorn")
        self.screenshot("error")
        self.press("Remove unicorn")
        self.field("Threshold").fill("0.9")
        self.save()
        self.assertEqual([self.keys()[key] for key in ["detect", "model"]], [["person", "dog"], "detr"])
        for label in ["person", "dog"]:
            self.press(f"Remove {label}")
        self.press("Add cat")
        expect(self.field("Model")).to_have_value("")
        self.press("Remove cat")
        self.save()
        self.assertEqual([self.keys().get(key) for key in ["detect", "model", "threshold"]], [None] * 3)

    def test_without_writing_a_user_gets_toml_a_refused_reload_and_the_way_to_turn_writing_on(self):
        self.start(server="")
        self.page.goto(f"{self.daemon.address}/#/camera/rules?name=gate")
        self.sees("admin_token_file")
        expect(self.button("Save")).to_be_hidden()
        self.draw("Line", MARKUP + "\\", [(0.3, 0.1), (0.4, 0.9)])
        self.press("Add motion")
        for label in ["Snapshot", "Clip"]:
            self.field(label).check()
        for words in ["sightd.toml", "sightd reload"]:
            expect(self.page.locator("details", has_text="As TOML")).to_contain_text(words)
        self.screenshot("toml")
        self.press("Copy TOML")
        drawn = self.page.evaluate("navigator.clipboard.readText()")
        rule = tomllib.loads(drawn)["streams"]["gate"]["lines"][MARKUP + "\\"]
        self.assertEqual([rule["labels"], rule["snapshot"], rule["clip"]], [["motion"], True, True])

        config = self.daemon.config.read_text()
        self.daemon.config.write_text(config + drawn + "colour = 1")
        self.assertNotEqual(self.daemon.run("reload").returncode, 0)
        self.follow("See why")
        expect(self.page.locator(".callout.warn pre")).to_contain_text("colour")
        self.screenshot("refused")

        self.daemon.config.write_text(config.replace("[server]", f"[server]\n{TOKEN_FILES.splitlines()[0]}") + drawn)
        self.assertEqual(self.daemon.run("reload").returncode, 0)
        self.press("Sign in as admin")
        self.sign_in("admin")
        self.sees("was accepted")
        expect(self.button("Export as TOML")).to_be_visible()
        self.assertEqual(len(self.daemon.api("streams")[0]["lines"]), 2)
