#!/usr/bin/env python3
"""Checks the CPU operators against OpenCV and numpy, so that the back ends cannot share a mistake.

Usage: operators.py SIGHTD [FACES]. Cascades are compared on the pictures in the folder FACES, by
default SIGHTD_TEST_DATA/faces.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CASCADES = Path("/usr/share/opencv4/haarcascades")
OLD_FORMAT = "opencv-haar-classifier"
rng = np.random.default_rng(1)


def op(*arguments):
    command = [sys.argv[1], "op", *map(str, arguments), "--backend", "cpu"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def saved(name, pixels):
    path = Path(work, f"{name}.png")
    assert cv2.imwrite(str(path), pixels)
    return path


def filtered(name, pixels, *arguments):
    out = Path(work, "out.png")
    op(name, saved("in", pixels), *arguments, "--out", out)
    return cv2.imread(str(out), cv2.IMREAD_UNCHANGED)


def noise(dtype, *channels):
    shape = (*rng.integers(1, 90, 2), *channels)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def check_morphology():
    operations = {
        "dilate": cv2.MORPH_DILATE,
        "erode": cv2.MORPH_ERODE,
        "open": cv2.MORPH_OPEN,
        "close": cv2.MORPH_CLOSE,
    }
    for case in range(12):
        dtype = (np.uint8, np.uint16)[case % 2]
        colour = noise(dtype, 3)
        grey = cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)
        height, width = rng.integers(1, 64 if case % 4 < 2 else 7, 2)
        element = (rng.random((height, width)) < (1, 0.9, 0.05)[case % 3]).astype(np.uint8)
        element[rng.integers(height), rng.integers(width)] = 1
        anchor = (int(rng.integers(width)), int(rng.integers(height))) if case < 8 else (-1, -1)
        arguments = ["--element", saved("element", element)]
        arguments += ["--anchor", f"{anchor[0]},{anchor[1]}"] if case < 8 else []
        for name, code in operations.items():
            expected = cv2.morphologyEx(grey, code, element, anchor=anchor, borderType=cv2.BORDER_REPLICATE)
            np.testing.assert_array_equal(filtered(name, colour, *arguments), expected, strict=True)


def masked_median(pixels, valid, size):
    padded = np.pad(np.where(valid, pixels, np.inf), size // 2, mode="edge")
    windows = np.sort(sliding_window_view(padded, (size, size)).reshape(*pixels.shape, -1))
    counts = np.isfinite(windows).sum(axis=2, keepdims=True)
    medians = np.take_along_axis(windows, counts // 2, axis=2)[..., 0]
    return np.where(np.isfinite(medians), medians, pixels).astype(pixels.dtype)


def check_median():
    for size in range(3, 16, 2):
        pixels = noise(np.uint8)
        np.testing.assert_array_equal(filtered("median", pixels, "--size", size), cv2.medianBlur(pixels, size))
        for pixels, density in ((noise(np.uint8), 0.02), (noise(np.uint16), 0.6)):
            valid = rng.random(pixels.shape) < density
            arguments = ["--size", size, "--mask", saved("valid", valid.astype(pixels.dtype))]
            expected = masked_median(pixels, valid, size)
            np.testing.assert_array_equal(filtered("median", pixels, *arguments), expected, strict=True)
            holes_only = filtered("median", pixels, *arguments, "--holes-only")
            np.testing.assert_array_equal(holes_only, np.where(valid, pixels, expected))


def check_fast(photographs):
    for path in (saved("noise", noise(np.uint8)), saved("faint", noise(np.uint8) // 64), *photographs[:2]):
        grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        for threshold in (0, 10, 40):
            points = cv2.FastFeatureDetector_create(threshold, True).detect(grey)
            found = json.loads(op("fast", path, "--threshold", threshold))
            assert [(c["x"], c["y"], c["score"]) for c in found] == [(*p.pt, p.response) for p in points]
            # Without suppression OpenCV leaves its scores at zero.
            points = cv2.FastFeatureDetector_create(threshold, False).detect(grey)
            found = json.loads(op("fast", path, "--threshold", threshold, "--no-suppression"))
            assert [(c["x"], c["y"]) for c in found] == [p.pt for p in points]


def overlap(a, b):
    width, height = (max(0, min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    return width * height / (a[2] * a[3] + b[2] * b[3] - width * height)


def compare_cascade(model, path, factor, neighbors, least=0, most=0):
    """Returns OpenCV's count of boxes, ours, and how many are identical."""
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    classifier = cv2.CascadeClassifier(str(model))
    boxes = classifier.detectMultiScale(grey, factor, neighbors, minSize=(least,) * 2, maxSize=(most,) * 2)
    expected = [tuple(box) for box in boxes]
    arguments = ["--scale-factor", factor, "--min-neighbors", neighbors, "--min-size", least, "--max-size", most]
    found = [tuple(item["box"]) for item in json.loads(op("cascade", path, "--model", model, *arguments))]
    for these, those in ((expected, found), (found, expected)):
        matched = sum(any(overlap(a, b) >= 0.8 for b in those) for a in these)
        assert matched >= 0.95 * len(these), (model.name, path.name, arguments, expected, found)
    return len(expected), len(found), len(set(expected) & set(found))


def check_cascades(photographs):
    models = [path for path in sorted(CASCADES.glob("*.xml")) if OLD_FORMAT not in path.read_text()]
    assert len(models) >= 16, "opencv-data is not installed"
    counts = [compare_cascade(model, photographs[0], 1.3, 0) for model in models]
    faces = CASCADES / "haarcascade_frontalface_alt.xml"
    for path in photographs:
        for settings in ((1.1, 3, 40), (1.25, 2), (1.05, 5, 60, 110), (1.4, 1, 50, 50)):
            counts.append(compare_cascade(faces, path, *settings))
    expected, found, identical = np.sum(counts, axis=0)
    assert expected > 0
    print(f"cascades: OpenCV has {expected} boxes, sightd {found}, and {identical} are identical")


if __name__ == "__main__":
    folder = Path(sys.argv[2]) if len(sys.argv) > 2 else Path(os.environ["SIGHTD_TEST_DATA"], "faces")
    pictures = sorted(folder.iterdir())
    with tempfile.TemporaryDirectory() as work:
        check_morphology()
        check_median()
        check_fast(pictures)
    print(f"morphology, median and FAST equal OpenCV {cv2.__version__} and numpy")
    check_cascades(pictures)
