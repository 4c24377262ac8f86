#!/usr/bin/env python3
"""Times sightd's operators and its peers on one machine, on the same pictures.

    speed.py SIGHTD VIDEO [--cascade XML] [--model YOLOX.onnx] [--backend cpu]

The peers are NPP, CuPy, OpenCV on all cores and the GPU's flow engine. With --model, a plain
pipeline of OpenCV and PyTorch runs too; VIDEO should then be the clip given to `sightd bench streams`.
With --backend cpu, OpenCV alone is the peer, and both also run over the whole of VIDEO.
A peer that is not installed is named and left out.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import time

import cv2
import numpy as np
import plain_pipeline

FULL_HD, ANALYSED, SQUARE = (1920, 1080), (960, 540), (2048, 2048)
MEDIANS, DILATIONS = (3, 5, 7, 9), (3, 7, 15, 39)


def scaled(picture, size):
    return cv2.resize(picture, size, interpolation=cv2.INTER_CUBIC)


def host_microseconds(call):
    call()
    times, began = [], time.perf_counter()
    while len(times) < 5 or time.perf_counter() - began < 0.5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def device_microseconds(call, pictures):
    """As sightd's own timer: bursts of calls between two events, on pictures taken in turn."""
    import cupy

    call(pictures[0])
    times = []
    for burst in (pictures[start : start + 8] for start in range(0, len(pictures), 8)):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for picture in burst:
            call(picture)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / len(burst))
    return statistics.median(times) * 1e3


def opencv(frames, floats, words, cascade):
    before, after = (scaled(frame, ANALYSED) for frame in frames)
    grey = scaled(frames[0], FULL_HD)
    for name, preset in (("flow", cv2.DISOPTICAL_FLOW_PRESET_FAST), ("flow, best", cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)):
        search = cv2.DISOpticalFlow_create(preset)
        yield name, host_microseconds(lambda search=search: search.calc(before, after, None))
    corners = cv2.FastFeatureDetector_create(20, True)
    yield "FAST, threshold 20", host_microseconds(lambda: corners.detect(grey))
    for side in (3, 5):
        yield f"median {side}x{side}, f32", host_microseconds(lambda side=side: cv2.medianBlur(floats, side))
    for side in DILATIONS:
        element = np.ones((side, side), np.uint8)
        yield f"dilate {side}x{side}, u16", host_microseconds(lambda element=element: cv2.dilate(words, element))
    if cascade and hasattr(cv2, "CascadeClassifier"):
        classifier = cv2.CascadeClassifier(cascade)
        yield "cascade", host_microseconds(lambda: classifier.detectMultiScale(grey, 1.2, 3))
    elif cascade:
        print(f"OpenCV {cv2.__version__} has no cascade classifier")


def cupy_filters(floats, words):
    import cupy
    from cupyx.scipy import ndimage

    for name, pixels, sides, call in (
        ("median {0}x{0}, f32", floats, MEDIANS, ndimage.median_filter),
        ("dilate {0}x{0}, u16", words, DILATIONS, ndimage.maximum_filter),
    ):
        pictures = [cupy.asarray(pixels) for _ in range(32)]
        target = cupy.empty_like(pictures[0])
        for side in sides:
            settings = {"size": side, "output": target, "mode": "nearest"}
            yield name.format(side), device_microseconds(lambda p, c=call, s=settings: c(p, **s), pictures)


class Pair(ctypes.Structure):
    _fields_ = [("x", ctypes.c_int), ("y", ctypes.c_int)]


class NppStreamContext(ctypes.Structure):
    _fields_ = [
        ("stream", ctypes.c_void_p),
        ("counts", ctypes.c_int * 4),
        ("shared_bytes", ctypes.c_size_t),
        ("capability", ctypes.c_int * 2),
        ("flags", ctypes.c_int * 2),
    ]


def npp(floats, words):
    import cupy

    filtering, morphology = ctypes.CDLL("libnppif.so"), ctypes.CDLL("libnppim.so")
    has = cupy.cuda.Device().attributes
    counts = (0, has["MultiProcessorCount"], has["MaxThreadsPerMultiProcessor"], has["MaxThreadsPerBlock"])
    capability = divmod(int(cupy.cuda.Device().compute_capability), 10)
    context = NppStreamContext(None, counts, has["MaxSharedMemoryPerBlock"], capability, (0, 0))

    def address(array):
        return ctypes.c_void_p(array.data.ptr)

    def timed(function, pixels, side, *rest):
        """NPP reads past the region that it is given, so the border is added beforehand."""
        edge, (height, width) = side // 2, pixels.shape
        padded = np.pad(pixels, ((edge, edge), (32, 32)), "edge")
        pictures, target = [cupy.asarray(padded)[edge:, 32:] for _ in range(32)], cupy.asarray(pixels)

        def call(source):
            images = (address(source), source.strides[0], address(target), target.strides[0], Pair(width, height))
            status = function(*images, *rest, context)
            assert status == 0, f"NPP failed with {status}"

        return device_microseconds(call, pictures)

    for side in MEDIANS:
        window, needed = Pair(side, side), ctypes.c_uint()
        filtering.nppiFilterMedianGetBufferSize_32f_C1R_Ctx(Pair(*FULL_HD), window, ctypes.byref(needed), context)
        scratch = cupy.empty(max(needed.value, 1), np.uint8)
        rest = (window, Pair(side // 2, side // 2), address(scratch))
        yield f"median {side}x{side}, f32", timed(filtering.nppiFilterMedian_32f_C1R_Ctx, floats, side, *rest)
    for side in DILATIONS:
        element = cupy.ones(side * side, np.uint8)
        rest = (address(element), Pair(side, side), Pair(side // 2, side // 2))
        yield f"dilate {side}x{side}, u16", timed(morphology.nppiDilate_16u_C1R_Ctx, words, side, *rest)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sightd")
    parser.add_argument("video")
    parser.add_argument("--cascade")
    parser.add_argument("--model")
    parser.add_argument("--backend", default="cuda")
    given = parser.parse_args()

    command = [given.sightd, "bench", "ops", given.video, "--json", "--backend", given.backend]
    report = json.loads(subprocess.check_output(command + (["--cascade", given.cascade] if given.cascade else [])))
    ours = {row["name"]: row["microseconds"] for row in report["operators"]}

    video = cv2.VideoCapture(given.video)
    frames = [cv2.cvtColor(video.read()[1], cv2.COLOR_BGR2GRAY) for _ in range(2)]
    floats = scaled(frames[0], FULL_HD).astype(np.float32) / 255
    words = scaled(frames[0], SQUARE).astype(np.uint16) * 257
    peers = {f"OpenCV {cv2.__version__}": opencv(frames, floats, words, given.cascade)}
    if given.backend == "cuda":
        peers |= {"NPP": npp(floats, words), "CuPy": cupy_filters(floats, words)}
    if "flow, hardware engine" in ours:
        peers["flow engine"] = [("flow", ours["flow, hardware engine"])]

    print(f"{report['device']}, {len(os.sched_getaffinity(0))} cores; microseconds a picture")
    print(f"{'operator':<22}{'peer':<16}{'sightd':>10}{'peer':>12}{'ratio':>9}")
    for peer, rows in peers.items():
        try:
            for name, theirs in rows:
                print(f"{name:<22}{peer:<16}{ours[name]:>10.1f}{theirs:>12.1f}{theirs / ours[name]:>9.1f}", flush=True)
        except (ImportError, OSError) as missing:
            print(f"{peer} is left out: {missing}")
    if given.backend == "cpu":
        began = time.perf_counter()
        messages = subprocess.check_output([given.sightd, "analyze", given.video, "--backend", "cpu"])
        rate = messages.count(b'"type":"frame"') / (time.perf_counter() - began)
        print(f"end to end: {rate:.0f} frames a second; OpenCV {plain_pipeline.motion_fps(given.video):.0f}")
    if given.model:
        for work, with_motion in (("flow, motion and the network", True), ("the network alone", False)):
            streams = plain_pipeline.streams(given.video, given.model, with_motion)
            print(f"OpenCV and PyTorch, {work}: {streams:.1f} streams")


if __name__ == "__main__":
    main()
