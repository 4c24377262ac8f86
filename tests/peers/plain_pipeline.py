"""The pipeline that one would write first: a process for each core, OpenCV, and PyTorch on the GPU.

Each process reads the clip as fast as it can, with no network between, no tracker and no output, so
its frames a second over the clip's own are an upper bound on the cameras that it could hold.
"""

import multiprocessing
import os
import time

import cv2
import numpy as np

SECONDS = 6
RUNS_PER_SECOND = 5
CANVAS = 416


def network(path):
    """A YOLOX file as a function of eager PyTorch calls, in half precision."""
    import onnx
    import torch
    from torch.nn import functional

    def sliced(x, starts, ends, axes, steps):
        return x[(slice(None),) * axes[0] + (slice(starts[0], ends[0], steps[0]),)]

    operators = {
        "Add": lambda _, a, b: a + b,
        "Concat": lambda has, *parts: torch.cat(parts, has["axis"]),
        "Conv": lambda has, x, w, b=None: functional.conv2d(x, w, b, has["strides"], has["pads"][:2], 1, has["group"]),
        "MaxPool": lambda has, x: functional.max_pool2d(x, has["kernel_shape"], has["strides"], has["pads"][:2]),
        "Mul": lambda _, a, b: a * b,
        "Reshape": lambda _, x, shape: x.reshape([1, *shape[1:]]),
        "Resize": lambda _, x, *rest: functional.interpolate(x, scale_factor=2),
        "Sigmoid": lambda _, x: x.sigmoid(),
        "Slice": lambda _, *inputs: sliced(*inputs),
        "Transpose": lambda has, x: x.permute(has["perm"]),
    }
    graph = onnx.load(path).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = {name: a.tolist() if a.dtype == np.int64 else torch.tensor(a).cuda().half() for name, a in arrays.items()}
    steps = [(node, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}) for node in graph.node]

    def run(picture):
        values[graph.input[0].name] = torch.from_numpy(picture).cuda().permute(2, 0, 1)[None].half()
        for node, has in steps:
            values[node.output[0]] = operators[node.op_type](has, *(values.get(name) for name in node.input))
        rows = values[graph.output[0].name][0]
        return rows[rows[:, 4] * rows[:, 5:].amax(1) > 0.1].cpu()

    return run


def work(clip, model, with_motion, ready, rates):
    cv2.setNumThreads(1)
    detect, canvas = network(model), np.full((CANVAS, CANVAS, 3), 114, np.uint8)
    detect(canvas)
    flow, background = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST), cv2.createBackgroundSubtractorMOG2()
    video = cv2.VideoCapture(clip, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    fps, previous, frames = video.get(cv2.CAP_PROP_FPS), None, 0
    ready.wait(120)
    began = time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        if not video.grab():
            video.set(cv2.CAP_PROP_POS_FRAMES, 0)
            continue
        is_due = frames % round(fps / RUNS_PER_SECOND) == 0
        frames += 1
        if is_due or with_motion:
            frame = video.retrieve()[1]
        if is_due:
            height = CANVAS * frame.shape[0] // frame.shape[1]
            canvas[:height] = cv2.resize(frame, (CANVAS, height))
            detect(canvas)
        if with_motion:
            small = cv2.resize(frame, (960, 540), interpolation=cv2.INTER_AREA)
            grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
            flow.calc(grey if previous is None else previous, grey, None)
            previous = grey
            mask = background.apply(cv2.resize(small, (480, 270), interpolation=cv2.INTER_AREA))
            cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)))
    rates.put(frames / (time.perf_counter() - began) / fps)


def motion_fps(clip):
    """DIS fast, MOG2, morphology and components over a whole clip, on all cores and with no GPU."""
    flow, background = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST), cv2.createBackgroundSubtractorMOG2()
    began, video, previous, frames = time.perf_counter(), cv2.VideoCapture(clip), None, 0
    while (frame := video.read()[1]) is not None:
        grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        flow.calc(grey if previous is None else previous, grey, None)
        previous, frames = grey, frames + 1
        mask = cv2.morphologyEx(background.apply(grey), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        cv2.connectedComponentsWithStats(mask)
    return frames / (time.perf_counter() - began)


def streams(clip, model, with_motion):
    context, cores = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    arguments = (clip, model, with_motion, context.Barrier(cores), rates := context.Queue())
    workers = [context.Process(target=work, args=arguments, daemon=True) for _ in range(cores)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0, "a worker failed"
    return sum(rates.get() for _ in workers)
