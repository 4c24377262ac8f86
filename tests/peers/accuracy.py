#!/usr/bin/env python3
"""Measures the figures of docs/benchmarks.md, prints their tables, and fails if one misses its target.

Needs FFmpeg, and numpy, opencv-python-headless, pycocotools and trackeval.
"""

import argparse
import configparser
import contextlib
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

# The least HOTA, MOTA and IDF1, each within 2 points of the published figure. The keys of PETS are the detector's
# runs a second, or None for motion alone.
PETS_FLOORS = {10: (63, 81, 86), 2: (57, 73, 79), 1: (49, 60, 69), None: (59, 72, 82)}
MOT17_FLOORS = {"02": (39, 34, 47), "04": (67, 76, 79), "09": (53, 64, 63), "10": (47, 61, 57)}
# The greatest mean endpoint error, in pixels.
FLOW_TARGETS = {"fast": 0.46, "best": 0.29}
TRUE_CROSSINGS = {"in": 14, "out": 18}
NETWORK = 'kind = "onnx"\nmodel = {model}\nlabels = ["person"]\nfps = {fps}'
CONFIG = """
[detectors.tested]
{detector}
[streams.pets]
url = {video}
detectors = ["tested"]
[streams.pets.lines.middle]
points = [[0.5, 0.0], [0.5, 1.0]]
"""


def quietly():
    return contextlib.redirect_stdout(io.StringIO())


def sightd(args, *words):
    return subprocess.check_output([args.sightd, *map(str, words), "--log", "warn"], text=True)


def table(heading, rows):
    for row in [heading, ["---"] * len(heading), *rows]:
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)


def by_frame(rows):
    """Each frame's ids, numbered from 0 as trackeval wants them, and boxes; and how many ids there are."""
    numbers, frames = {}, defaultdict(lambda: ([], []))
    for frame, track, *box in rows:
        ids, boxes = frames[int(frame)]
        ids.append(numbers.setdefault(track, len(numbers)))
        boxes.append(box[:4])
    return frames, len(numbers)


def score(truth_file, rows):
    """HOTA, MOTA and IDF1 in percent, against the rows of the truth that are marked to be considered."""
    with quietly():
        from trackeval.datasets._base_dataset import _BaseDataset
        from trackeval.metrics import CLEAR, HOTA, Identity

    true_rows = [row for row in np.loadtxt(truth_file, delimiter=",") if row[6] == 1]
    (truth, true_ids), (found, found_ids) = by_frame(true_rows), by_frame(rows)
    sequence = defaultdict(list, num_timesteps=max(truth), num_gt_ids=true_ids, num_tracker_ids=found_ids)
    sequence |= {"num_gt_dets": len(true_rows), "num_tracker_dets": len(rows)}
    for frame in range(1, max(truth) + 1):
        sequence["gt_ids"].append(np.array(truth[frame][0], int))
        sequence["tracker_ids"].append(np.array(found[frame][0], int))
        boxes = (np.array(side[frame][1], float).reshape(-1, 4) for side in (truth, found))
        sequence["similarity_scores"].append(_BaseDataset._calculate_box_ious(*boxes))
    with quietly():
        results = {"HOTA": HOTA(), "MOTA": CLEAR(), "IDF1": Identity()}
        return [100 * float(np.mean(metric.eval_sequence(sequence)[name])) for name, metric in results.items()]


def reaches(figures, floors):
    return all(figure >= floor for figure, floor in zip(figures, floors, strict=True))


def pets(args, scratch):
    video, model = args.data / "pets/vtest.avi", args.data / "models/yolox_nano.onnx"
    rows, passed = [], True
    for fps, floors in PETS_FLOORS.items():
        detector = NETWORK.format(model=json.dumps(str(model)), fps=fps) if fps else 'kind = "motion"'
        config = scratch / "sightd.toml"
        config.write_text(CONFIG.format(detector=detector, video=json.dumps(str(video))))
        output = sightd(args, "analyze", video, "--config", config, "--stream", "pets", "--backend", args.backend)
        messages = [json.loads(line) for line in output.splitlines()]
        tracks = [[m["frame"] + 1, each["track"], *each["box"]] for m in messages for each in m.get("objects", [])]
        crossings = Counter(m["direction"] for m in messages if m["type"] == "line_crossed")
        hota, mota, idf1 = score(args.data / "pets/gt.txt", tracks)
        passed &= reaches([hota, mota, idf1], floors)
        passed &= fps != 2 or all(abs(crossings[way] - true) <= 2 for way, true in TRUE_CROSSINGS.items())
        name = f"YOLOX-Nano, `fps = {fps}`" if fps else "Motion alone"
        rows.append([name, hota, mota, idf1, crossings["in"], crossings["out"]])
    table(["Detector", "HOTA", "MOTA", "IDF1", "In", "Out"], rows)
    return passed


def mot17(args, _):
    rows = []
    for folder in sorted((args.data / "mot17").iterdir()):
        about = configparser.ConfigParser()
        about.read(folder / "seqinfo.ini")
        output = sightd(args, "track", folder / "det.txt", "--fps", about["Sequence"]["frameRate"])
        rows.append([folder.name, *score(folder / "gt.txt", np.loadtxt(io.StringIO(output), delimiter=","))])
    means = np.mean([row[1:] for row in rows], axis=0).tolist()
    table(["Sequence", "HOTA", "MOTA", "IDF1"], [*rows, ["Mean", *means]])
    figures = {row[0][-2:]: row[1:] for row in rows}
    return all(reaches(figures[sequence], floors) for sequence, floors in MOT17_FLOORS.items())


def coco(args, _):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with quietly():
        truth = COCO(args.data / "coco/instances_val2017.json")
    categories = {category["name"]: number for number, category in truth.cats.items()}
    options = ["--model", args.data / "models/yolox_nano.onnx", "--threshold", 0.01, "--backend", args.backend]
    found = [
        {"image_id": number, "category_id": categories[each["label"]], "bbox": each["box"], "score": each["score"]}
        for number, image in truth.imgs.items()
        for each in json.loads(sightd(args, "op", "detect", args.data / "coco/images" / image["file_name"], *options))
    ]
    with quietly():
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    table(["AP", "AP50"], [[f"{figure:.3f}" for figure in evaluation.stats[:2]]])
    return abs(evaluation.stats[0] - 0.320) <= 0.01


def colour(args, scratch):
    video, ours, theirs = (scratch / name for name in ["clip.mkv", "ours.png", "theirs.png"])
    ffmpeg = ["ffmpeg", "-v", "error", "-y", "-i"]
    formats = ["yuv420p", "yuv422p", "yuv420p10le", "yuv422p10le"]
    rows, worst = [], 0
    for matrix, levels in itertools.product(["smpte170m", "bt709"], ["tv", "pc"]):
        rows.append([matrix, levels])
        for pixels in formats:
            convert = f"format=rgb24,scale=out_color_matrix={matrix}:out_range={levels},format={pixels}"
            tags = ["-colorspace", matrix, "-color_primaries", matrix, "-color_trc", matrix, "-color_range", levels]
            source = [args.data / "pets/vtest.avi", "-frames:v", "1", "-vf", convert]
            subprocess.run([*ffmpeg, *source, *tags, "-c:v", "libx264", "-crf", "10", video], check=True)
            sightd(args, "op", "frame", video, "--out", ours, "--backend", args.backend)
            differences = []
            for flags in [[], ["-sws_flags", "accurate_rnd+full_chroma_int+neighbor"]]:
                subprocess.run([*ffmpeg, video, *flags, "-pix_fmt", "rgb24", theirs], check=True)
                differences.append(cv2.absdiff(cv2.imread(ours), cv2.imread(theirs)).mean())
            rows[-1].append("{:.2f} / {:.2f}".format(*differences))
            worst = max(worst, *differences)
    table(["Matrix", "Range", *formats], rows)
    return worst <= 2


def flow(args, scratch):
    pairs, rows, passed = sorted((args.data / "flow").iterdir()), [], True
    for quality, most in FLOW_TARGETS.items():
        errors = []
        for pair in pairs:
            options = ["--quality", quality, "--out", scratch / "flow.flo", "--backend", args.backend]
            sightd(args, "op", "flow", pair / "frame10.png", pair / "frame11.png", *options)
            found, truth = (cv2.readOpticalFlow(str(path)) for path in [scratch / "flow.flo", pair / "flow10.flo"])
            is_known = np.abs(truth).max(axis=2) < 1e9
            errors.append(np.linalg.norm((found - truth)[is_known], axis=1).mean())
        rows.append([f"`{quality}`", *(f"{error:.2f}" for error in [*errors, np.mean(errors)])])
        passed &= np.mean(errors) <= most
    table(["Quality", *(pair.name for pair in pairs), "Mean"], rows)
    return passed


def main():
    parts = {part.__name__: part for part in [pets, mot17, coco, colour, flow]}
    parser = argparse.ArgumentParser(description=__doc__)
    data = os.environ.get("SIGHTD_TEST_DATA")
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), default=data, required=not data)
    parser.add_argument("--sightd", default=os.environ.get("SIGHTD_BIN", "target/release/sightd"))
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--only", action="append", choices=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        missed = [name for name in args.only or parts if not parts[name](args, Path(scratch))]
    if missed:
        sys.exit(f"missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
