#!/usr/bin/env python3
"""Runs ByteTrack and BoT-SORT on the videos of accuracy.py, and prints their HOTA for docs/benchmarks.md.

They get sightd's test network on every frame, with no latency. Each runs at three pairs of score thresholds and two
NMS thresholds, and on a large video also with tiles. sightd is compared with the best result for each video.

Needs `pip install trackers==2.6.1 onnxruntime` and `pip install --no-deps trackeval`. It uses no sightd.
"""

import argparse
import functools
import itertools
import math
import os
import pickle
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import supervision
import trackers
from accuracy import VIDEOS, score, table

INPUT_SIDE = 416
MIN_SCORE = 0.1
# The first is that of the network's makers.
NMS_IOUS = [0.65, 0.4]
# The score that starts a track, and the score of the first association pass. The first pair is the default.
THRESHOLDS = [(0.7, 0.6), (0.55, 0.45), (0.4, 0.3)]
TRACKERS = {
    "ByteTrack": trackers.ByteTrackTracker,
    # The cameras of these videos stand still.
    "BoT-SORT": functools.partial(trackers.BoTSORTTracker, enable_cmc=False),
}


class PersonDetector:
    """YOLOX, with the pre- and postprocessing of its makers. A detection is a row of x0, y0, x1, y1 and score."""

    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model, options)
        grids = {stride: np.indices([INPUT_SIDE // stride] * 2)[::-1].reshape(2, -1).T for stride in [8, 16, 32]}
        self.cells = np.concatenate(list(grids.values()))
        self.strides = np.concatenate([np.full((len(grid), 1), stride) for stride, grid in grids.items()])

    def __call__(self, image):
        scale = INPUT_SIDE / max(image.shape[:2])
        height, width = (round(side * scale) for side in image.shape[:2])
        padding = [(0, INPUT_SIDE - height), (0, INPUT_SIDE - width), (0, 0)]
        letterboxed = np.pad(cv2.resize(image, (width, height)), padding, constant_values=114)
        feed = {self.session.get_inputs()[0].name: cv2.dnn.blobFromImage(letterboxed)}
        rows = self.session.run(None, feed)[0][0]
        centres = (self.cells + rows[:, :2]) * self.strides / scale
        halves = np.exp(rows[:, 2:4]) * self.strides / scale / 2
        detections = np.column_stack([centres - halves, centres + halves, rows[:, 4] * rows[:, 5]])
        return suppress(detections[detections[:, 4] > MIN_SCORE])


def suppress(rows, iou=NMS_IOUS[0]):
    detections = supervision.Detections(rows[:, :4], confidence=rows[:, 4], data={"row": np.arange(len(rows))})
    return rows[detections.with_nms(iou, class_agnostic=True).data["row"]]


def tiles(width, height):
    """Overlapping tiles, three along the longer side. A frame of at most twice the network's input has none."""
    if max(width, height) <= 2 * INPUT_SIDE:
        return []
    side = round(0.4 * max(width, height))

    def spans(length):
        starts = np.linspace(0, max(length - side, 0), math.ceil(length / side)).astype(int)
        return [(start, min(start + side, length)) for start in starts]

    return [(x0, y0, x1, y1) for (x0, x1), (y0, y1) in itertools.product(spans(width), spans(height))]


def detect_in_tile(detector, image, tile):
    """The tile's detections in the frame's pixels, without those that an edge inside the frame cuts."""
    x0, y0, x1, y1 = tile
    detections = detector(image[y0:y1, x0:x1]) + np.array([x0, y0, x0, y0, 0])
    is_inner_edge = np.array(tile) != [0, 0, image.shape[1], image.shape[0]]
    distances = (detections[:, :4] - tile) * [1, 1, -1, -1]
    return detections[~((distances < 0.01 * (x1 - x0)) & is_inner_edge).any(axis=1)]


def detect_in_video(detector, path):
    """The frame rate, and each frame's detections: from the whole frame and, for a large video, with tiles too."""
    video, variants = cv2.VideoCapture(str(path)), {}
    while video.grab():
        image = video.retrieve()[1]
        whole = detector(image)
        variants.setdefault("whole frame", []).append(whole)
        in_tiles = [detect_in_tile(detector, image, tile) for tile in tiles(image.shape[1], image.shape[0])]
        if in_tiles:
            variants.setdefault("with tiles", []).append(suppress(np.concatenate([whole, *in_tiles])))
    return video.get(cv2.CAP_PROP_FPS), variants


def track(tracker, frames):
    rows = []
    for number, found in enumerate(frames, start=1):
        detections = supervision.Detections(found[:, :4], confidence=found[:, 4], class_id=np.zeros(len(found), int))
        tracked = tracker.update(detections)
        for identity, (x0, y0, x1, y1) in zip(tracked.tracker_id, tracked.xyxy, strict=True):
            if identity >= 0:
                rows.append([number, identity, x0, y0, x1 - x0, y1 - y0])
    return rows


def best_hota(kind, fps, frames, truth):
    results = []
    for iou, (start, first_pass) in itertools.product(NMS_IOUS, THRESHOLDS):
        tracker = kind(frame_rate=fps, track_activation_threshold=start, high_conf_det_threshold=first_pass)
        results.append(score(truth, track(tracker, [suppress(found, iou) for found in frames]))[0])
    return max(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    data = os.environ.get("SIGHTD_TEST_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data)
    parser.add_argument("--cache", type=Path, default="target/other-trackers", help="where detections are kept")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    detector = PersonDetector(args.data / "models/yolox_nano.onnx")
    results = {}
    for name, path in VIDEOS.items():
        video, cached = args.data / path, args.cache / f"{name}.pickle"
        if not cached.exists():
            cached.write_bytes(pickle.dumps(detect_in_video(detector, video)))
        fps, variants = pickle.loads(cached.read_bytes())
        for (variant, frames), (peer, kind) in itertools.product(variants.items(), TRACKERS.items()):
            results.setdefault(f"{peer}, {variant}", {})[name] = best_hota(kind, fps, frames, video.parent / "gt.txt")
    rows = [[peer, *(figures.get(name, "") for name in VIDEOS), ""] for peer, figures in results.items()]
    best = [max(figures.get(name, 0) for figures in results.values()) for name in VIDEOS]
    table(["Tracker", *VIDEOS, "Mean"], [*rows, ["The best of these", *best, float(np.mean(best))]])


if __name__ == "__main__":
    main()
