#!/usr/bin/env python3
"""Times what the dashboard and Prometheus ask of a running daemon.

    sightd bench streams ... --listen 127.0.0.1:9750 &
    tests/http_times.py http://127.0.0.1:9750
"""

import json
import statistics
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

TILES = 200
# What a browser opens to one host.
CONNECTIONS = 6


def fetch(path):
    began = time.perf_counter()
    with urllib.request.urlopen(sys.argv[1] + path, timeout=30) as response:
        body = response.read()
    return time.perf_counter() - began, body


def report(name, paths):
    times = [1e3 * fetch(path)[0] for path in paths]
    if times:
        print(f"{name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


def main():
    streams = json.loads(fetch("/api/v1/streams")[1])
    print(f"{len(streams)} streams; /metrics has {len(fetch('/metrics')[1]) / 1e6:.1f} MB")
    report("/metrics", ["/metrics"] * 5)
    report("/api/v1/streams", ["/api/v1/streams"] * 5)
    for name, is_idle in [("awake", False), ("idle", True)]:
        chosen = [stream for stream in streams if stream["idle"] == is_idle][:10]
        report(f"A snapshot of an {name} camera", [f"/api/v1/streams/{one['name']}/snapshot.jpg" for one in chosen])
    tiles = [f"/api/v1/streams/{stream['name']}/view?width=320" for stream in streams[-TILES:]]
    for attempt in ["first", "second"]:
        began = time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(fetch, tiles))
        print(f"A wall of {len(tiles)} tiles, the {attempt} time: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
