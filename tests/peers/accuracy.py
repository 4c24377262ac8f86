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

# Each has its true tracks beside it, in gt.txt.
VIDEOS = {
    "PETS": "pets/vtest.avi",
    "TUD-Stadtmitte": "tracks/tud-stadtmitte/video.mp4",
    "KITTI-17": "tracks/kitti-17/video.mp4",
    "MOT17-02": "tracks/mot17-02/video.mp4",
}
# Every floor is within 2 points of the published figure.
# The least HOTA of each of VIDEOS, and of their mean, by the network's runs per second.
VIDEO_FLOORS = {5: (59, 63, 55, 31.5, 52.5), 2: (56, 59, 50, 28, 49)}
# The least HOTA, MOTA and IDF1.
MOTION_FLOORS = (62, 77, 85)
MOT17_FLOORS = {"02": (40, 37, 50), "04": (68, 77, 79), "09": (55, 64, 68), "10": (52, 63, 66)}
# The greatest mean endpoint error, in pixels.
FLOW_TARGETS = {"fast": 0.46, "best": 0.29}
TRUE_CROSSINGS = {"in": 14, "out": 18}
# In fractions of the width and the height. The middle of PETS has crossing paths and a sign that hides people.
ZONE = (0.3, 0.7)
# How far the mean stay in it may be from the true one, as a fraction.
MAX_STAY_ERROR = 0.07
NETWORK = 'kind = "onnx"\nmodel = {model}\nlabels = ["person"]\nfps = {fps}'
CONFIG = """
[detectors.tested]
{detector}
[streams.tested]
url = {video}
detectors = ["tested"]
[streams.tested.lines.middle]
points = [[0.5, 0.0], [0.5, 1.0]]
[streams.tested.zones.middle]
points = [[{low}, {low}], [{high}, {low}], [{high}, {high}], [{low}, {high}]]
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


def analyze(args, scratch, name, fps):
    """The messages for one of VIDEOS, with the network at `fps` runs per second, or with motion alone for None."""
    video, model = args.data / VIDEOS[name], args.data / "models/yolox_nano.onnx"
    detector = NETWORK.format(model=json.dumps(str(model)), fps=fps) if fps else 'kind = "motion"'
    config = scratch / "sightd.toml"
    config.write_text(CONFIG.format(detector=detector, video=json.dumps(str(video)), low=ZONE[0], high=ZONE[1]))
    # Two parts use the same runs.
    output = scratch / f"{name}-{fps}.jsonl"
    if not output.exists():
        sightd(args, "analyze", video, "--config", config, "--backend", args.backend, "--out", output)
    return [json.loads(line) for line in output.read_text().splitlines()]


def score_video(args, name, messages):
    tracks = [[m["frame"] + 1, each["track"], *each["box"]] for m in messages for each in m.get("objects", [])]
    return score((args.data / VIDEOS[name]).parent / "gt.txt", tracks)


def videos(args, scratch):
    rows, passed = [], True
    for fps, floors in VIDEO_FLOORS.items():
        figures = [score_video(args, name, analyze(args, scratch, name, fps))[0] for name in VIDEOS]
        figures.append(float(np.mean(figures)))
        passed &= reaches(figures, floors)
        rows.append([f"sightd, `fps = {fps}`", *figures])
    table(["Tracker", *VIDEOS, "Mean"], rows)
    return passed


def true_stays(truth_file):
    """The seconds of each stay of a true track of PETS in ZONE, by the rules of docs/guide/rules.md."""
    size, fps = np.array([768, 576]), 10
    rows, stays = np.loadtxt(truth_file, delimiter=","), []
    for track in np.unique(rows[:, 1]):
        entered = None
        for frame, _, x, y, width, height, *_ in rows[rows[:, 1] == track]:
            centre = np.array([x + width / 2, y + height / 2])
            distance = np.linalg.norm(centre - centre.clip(ZONE[0] * size, ZONE[1] * size))
            if entered is None and distance == 0:
                entered = frame
            elif entered is not None and distance >= 0.2 * np.sqrt(width * height):
                stays.append((frame - entered) / fps)
                entered = None
        if entered is not None:
            stays.append((frame - entered) / fps)
    return stays


def pets(args, scratch):
    rows, passed, truth = [], True, true_stays(args.data / "pets/gt.txt")
    for fps in [*VIDEO_FLOORS, None]:
        messages = analyze(args, scratch, "PETS", fps)
        figures = score_video(args, "PETS", messages)
        crossings = Counter(m["direction"] for m in messages if m["type"] == "line_crossed")
        stays = [m["seconds"] for m in messages if m["type"] == "zone_left"]
        if fps:
            passed &= all(abs(crossings[way] - true) <= 2 for way, true in TRUE_CROSSINGS.items())
        else:
            passed &= reaches(figures, MOTION_FLOORS)
        if fps == max(VIDEO_FLOORS):
            passed &= abs(np.mean(stays) / np.mean(truth) - 1) <= MAX_STAY_ERROR
        name = f"YOLOX-Nano, `fps = {fps}`" if fps else "Motion alone"
        rows.append([name, *figures, crossings["in"], crossings["out"], len(stays), f"{np.mean(stays):.2f}"])
    rows.append(["Truth", "", "", "", *TRUE_CROSSINGS.values(), len(truth), f"{np.mean(truth):.2f}"])
    table(["Detector", "HOTA", "MOTA", "IDF1", "In", "Out", "Stays", "Mean stay, s"], rows)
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
    parts = {part.__name__: part for part in [videos, pets, mot17, coco, colour, flow]}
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
