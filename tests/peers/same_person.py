#!/usr/bin/env python3
"""Reports how often the embedding nearest to a view of a person is another view of that person.

The views are true boxes of the tracking videos: from the middle of each third of a person's time in
sight. Each is compared with all other views in its video.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import cv2
import numpy as np
from accuracy import VIDEOS

VIEWS = 3
# Views closer in time than this are nearly the same picture.
LEAST_SECONDS_APART = 1
LEAST_VISIBLE = 0.5


def choose_views(truth, fps):
    """Rows of MOTChallenge text. A file that does not label visibility has -1 there."""
    visible = truth[(truth[:, 6] == 1) & ((truth[:, 8] >= LEAST_VISIBLE) | (truth[:, 8] < 0))]
    for person in np.unique(visible[:, 1]):
        rows = visible[visible[:, 1] == person]
        views = rows[np.argsort(rows[:, 0])][((np.arange(VIEWS) + 0.5) * len(rows) / VIEWS).astype(int)]
        if np.diff(views[:, 0]).min() >= LEAST_SECONDS_APART * fps:
            yield from views


def cut_views(video, folder):
    """The files of the views, and the person in each."""
    capture = cv2.VideoCapture(str(video))
    truth = np.loadtxt(video.with_name("gt.txt"), delimiter=",")
    views = np.array(list(choose_views(truth, capture.get(cv2.CAP_PROP_FPS))))
    files, people = [], []
    for frame in range(1, int(views[:, 0].max()) + 1):
        _, picture = capture.read()
        for _, person, x, y, width, height in views[views[:, 0] == frame, :6].round().astype(int):
            files.append(folder / f"{frame}-{person}.png")
            people.append(person)
            cv2.imwrite(str(files[-1]), picture[max(y, 0) : y + height, max(x, 0) : x + width])
    return files, np.array(people)


def main():
    print("| Video | People | Views | Same person first, % | By chance, % |\n| --- | --- | --- | --- | --- |")
    for name, video in VIDEOS.items():
        with tempfile.TemporaryDirectory() as scratch:
            files, people = cut_views(Path(os.environ["SIGHTD_TEST_DATA"], video), Path(scratch))
            output = subprocess.check_output([os.environ["SIGHTD_BIN"], "op", "embed", *files])
        embeddings = np.array([image["embedding"] for image in json.loads(output)["images"]])
        cosines = embeddings @ embeddings.T
        np.fill_diagonal(cosines, -np.inf)
        share, chance = (people[cosines.argmax(1)] == people).mean(), (VIEWS - 1) / (len(people) - 1)
        print(f"| {name} | {len(set(people))} | {len(people)} | {100 * share:.0f} | {100 * chance:.0f} |", flush=True)


if __name__ == "__main__":
    main()
