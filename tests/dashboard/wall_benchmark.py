#!/usr/bin/env python3
"""Measures the wall in Chromium, with a list of many cameras that all show the pictures of one.

    SIGHTD_BIN=target/release/sightd tests/dashboard/wall_benchmark.py [CAMERAS]

Times are the CPU time of the page's main thread.
"""

import json
import sys

from browser import new_page
from servers import Daemon, wait_for

CAMERAS = int(sys.argv[1]) if sys.argv[1:] else 1000
WATCH_SECONDS = 15
CONFIG = '[streams.real]\nurl = "ball.mkv"\nhealth = []\nlines.door.points = [[0.5, 0], [0.5, 1]]'

with Daemon(CONFIG, server="") as daemon:
    [status] = wait_for("the camera", lambda: [each for each in daemon.api("streams") if each["state"] == "up"])
    streams = json.dumps({"streams": [status | {"name": f"cam-{number}"} for number in range(CAMERAS)], "missing": []})
    page = new_page(viewport={"width": 1920, "height": 1080})
    page.route("**/api/v1/streams?*", lambda route: route.fulfill(body=streams, content_type="application/json"))
    page.route("**/view?*", lambda route: route.continue_(url=f"{daemon.address}/api/v1/streams/real/view"))
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def metric(name):
        return next(each["value"] for each in devtools.send("Performance.getMetrics")["metrics"] if each["name"] == name)

    def cost_ms(action, result):
        before = metric("TaskDuration")
        action()
        page.locator(result).first.wait_for()
        return 1000 * (metric("TaskDuration") - before)

    picture = "canvas[data-frame]"
    search = page.get_by_label("Search cameras")
    print(f"load, to the first picture: {cost_ms(lambda: page.goto(daemon.address), picture):.0f} ms")
    watching = cost_ms(lambda: page.wait_for_timeout(1000 * WATCH_SECONDS), picture) / WATCH_SECONDS
    print(f"watching {page.locator(picture).count()} tiles: {watching:.0f} ms a second")
    print(f"scrolling to the end, to its picture: {cost_ms(lambda: page.evaluate('scrollTo(0, 1e7)'), f'.tile:last-child {picture}'):.0f} ms")
    print(f"finding one camera: {cost_ms(lambda: search.fill(f'cam-{CAMERAS - 1}'), '.tile:only-child'):.0f} ms")
    print(f"showing all again: {cost_ms(search.clear, f'.tile:nth-child({CAMERAS})'):.0f} ms")
    devtools.send("HeapProfiler.collectGarbage")
    print(f"JavaScript heap: {metric('JSHeapUsedSize') / 1e6:.1f} MB")
