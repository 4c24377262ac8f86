#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = ["onnx", "onnxruntime", "pillow", "timm", "torch", "torchvision", "transformers"]
# ///
"""Turns a Hugging Face object detector into a folder that sightd loads."""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

OPSET = 17
OUTPUTS = ["logits", "pred_boxes"]
# These were trained on images of any aspect ratio, and their graphs take any size.
ANY_SIZE = {"detr", "conditional_detr", "dab-detr", "table-transformer"}


def size(text: str) -> tuple[int, int]:
    width, height = (int(side) for side in text.split("x"))
    if min(width, height) < 32:
        raise ValueError(text)
    return width, height


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hub, such as facebook/detr-resnet-50, or a folder")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--size", type=size, metavar="WxH", help="one input size, instead of the model's own rule")
    parser.add_argument("--fp16", action="store_true", help="half precision, for the CUDA provider")
    parser.add_argument(
        "--random-weights",
        action="store_true",
        help="for timing: take only MODEL's config, or the defaults of a model type such as rt_detr",
    )
    return parser.parse_args()


def load(name: str, random_weights: bool) -> tuple[Any, Any]:
    """The model and its image processor."""
    import torch
    import transformers
    from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

    if not random_weights:
        model = AutoModelForObjectDetection.from_pretrained(name, attn_implementation="eager")
        return model, AutoImageProcessor.from_pretrained(name)
    if name in transformers.CONFIG_MAPPING:
        config = AutoConfig.for_model(name, num_labels=80)
        processor = transformers.DetrImageProcessor() if name in ANY_SIZE else transformers.RTDetrImageProcessor()
    else:
        config, processor = AutoConfig.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
    torch.manual_seed(0)
    return AutoModelForObjectDetection.from_config(config, attn_implementation="eager"), processor


def trace(model: Any, example: Any, any_size: bool, path: Path) -> None:
    import torch

    class Detector(torch.nn.Module):
        """Leaves out the hidden states that the model also returns."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, pixel_values: torch.Tensor) -> list[torch.Tensor]:
            outputs = self.model(pixel_values=pixel_values)
            return [outputs[name] for name in OUTPUTS]

    axes = {name: {0: "batch"} for name in ["pixel_values", *OUTPUTS]}
    if any_size:
        axes["pixel_values"] |= {2: "height", 3: "width"}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Detector().eval(),
            (example,),
            str(path),
            input_names=["pixel_values"],
            output_names=OUTPUTS,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def fold_constants(path: Path, example: Any) -> None:
    """Constant-folds what depends on neither the pixels nor the batch size, such as anchors.

    ONNX Runtime would do so itself, but cannot in FP16, and would compute them in every run.
    """
    import numpy as np
    import onnx
    import onnxruntime
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = onnx.load(path)
    graph = model.graph
    varying, computed, used = {"pixel_values"}, set(), set()
    for node in graph.node:
        if node.op_type != "Shape" and varying.intersection(node.input):
            varying.update(node.output)
            used.update(node.input)
        elif node.op_type not in ("Constant", "Identity") and len(node.output) == 1:
            computed.update(node.output)
    names = sorted(computed & used)
    if not names:
        return
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    del graph.output[len(OUTPUTS) :]
    one, two = (session.run(names, {"pixel_values": example.numpy().repeat(batch, 0)}) for batch in (1, 2))
    fixed = {name: value for name, value, other in zip(names, one, two, strict=True) if np.array_equal(value, other)}
    graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in fixed.items())
    for node in [node for node in graph.node if node.output[0] in fixed]:
        graph.node.remove(node)
    OnnxModel(model).prune_graph()
    onnx.save(model, path)


def convert_to_fp16(path: Path) -> None:
    """GridSample stays in FP32: the CUDA provider would leave an FP16 one to the CPU."""
    import onnx
    from onnxruntime.transformers import float16, onnx_model

    kept = [*float16.DEFAULT_OP_BLOCK_LIST, "GridSample"]
    model = float16.convert_float_to_float16(onnx.load(path), keep_io_types=OUTPUTS, op_block_list=kept)
    onnx_model.OnnxModel(model).topological_sort()
    onnx.save(model, path)


def export(args: argparse.Namespace) -> None:
    import cuda_rewrites
    import torch

    model, processor = load(args.model, args.random_weights)
    if args.size:
        processor.size = {"width": args.size[0], "height": args.size[1]}
        processor.pad_size = None
    example = processor(images=torch.zeros(3, 720, 1280, dtype=torch.uint8), return_tensors="pt")["pixel_values"]
    any_size = model.config.model_type in ANY_SIZE and not args.size

    if args.fp16 and not any_size and all(side % 32 == 0 for side in example.shape[2:]):
        cuda_rewrites.rewrite(model.eval())

    args.out.mkdir(parents=True, exist_ok=True)
    # Export to a temporary folder, so that a failure leaves an earlier export intact.
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        path = Path(scratch, "model.onnx")
        # With a batch of one, tracing could mistake the batch axis for one that broadcasts.
        trace(model, example.repeat(2, 1, 1, 1), any_size, path)
        if not any_size:
            fold_constants(path, example)
        if args.fp16:
            convert_to_fp16(path)
        model.config.save_pretrained(scratch)
        processor.save_pretrained(scratch)
        for file in Path(scratch).iterdir():
            os.replace(file, args.out / file.name)


def main() -> None:
    args = arguments()
    try:
        export(args)
    except ImportError as error:
        sys.exit(f"error: {error}\nRun this with `uv run`, or install the packages listed at its top.")
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot export {args.model}: {error}")
    print(f"Try it: sightd op detect IMAGE --model {args.out}")


if __name__ == "__main__":
    main()
