#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["onnx", "onnxruntime", "pillow", "timm", "torch", "torchvision", "transformers"]
# ///
"""Makes the ONNX graph of a built-in model whose repository holds only safetensors.

The graph has no weights: each is ONNX external data that points into the repository's own file. It
is checked against PyTorch, compressed, and written to the folder that sightd embeds it from.
"""

import argparse
import gzip
import hashlib
import json
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import torch
import transformers

GRAPHS = Path(__file__).parents[1] / "src/model/network/graphs"
WEIGHTS = "model.safetensors"
# A larger tensor that is not in the weights file means that loading the model has changed it.
MAX_INLINE_BYTES = 16 << 10
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Recipe:
    repo: str
    commit: str
    model_class: str
    input: str
    outputs: list[str]
    # The names of the input's dynamic axes.
    axes: dict[int, str]
    # The input to trace with. With a batch of one, tracing could mistake that axis for one that broadcasts.
    example: torch.Tensor
    # An input of another shape, to check the graph with.
    probe: torch.Tensor
    # The attribute that holds the part of the model to trace, if that is not the whole.
    tower: str | None = None
    opset: int = 17


def siglip2(tower: str, input_name: str, example: torch.Tensor, probe: torch.Tensor) -> Recipe:
    return Recipe(
        repo="google/siglip2-base-patch16-224",
        commit="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        model_class="SiglipModel",
        input=input_name,
        outputs=["pooler_output"],
        axes={0: "batch"},
        example=example,
        probe=probe,
        tower=tower,
        # The first with Gelu as one operator. Written out, it would leave FP16 on the largest tensors.
        opset=20,
    )


torch.manual_seed(0)
RECIPES = {
    "detr": Recipe(
        repo="facebook/detr-resnet-50",
        commit="1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        model_class="DetrForObjectDetection",
        input="pixel_values",
        outputs=["logits", "pred_boxes"],
        axes={0: "batch", 2: "height", 3: "width"},
        example=torch.randn(2, 3, 160, 224),
        probe=torch.randn(3, 3, 250, 190),
    ),
    "siglip2-image": siglip2("vision_model", "pixel_values", torch.randn(2, 3, 224, 224), torch.randn(3, 3, 224, 224)),
    "siglip2-text": siglip2("text_model", "input_ids", torch.randint(9999, (2, 64)), torch.randint(256_000, (3, 64))),
}


class Outputs(torch.nn.Module):
    """Leaves out the hidden states that the model also returns."""

    def __init__(self, model: Any, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe

    def forward(self, values: torch.Tensor) -> list[torch.Tensor]:
        outputs = self.model(**{self.recipe.input: values})
        return [outputs[name] for name in self.recipe.outputs]


def trace(module: Outputs, recipe: Recipe) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = f"{scratch}/model.onnx"
        torch.onnx.export(
            module,
            (recipe.example,),
            path,
            input_names=[recipe.input],
            output_names=recipe.outputs,
            dynamic_axes={recipe.input: recipe.axes} | {name: {0: "batch"} for name in recipe.outputs},
            opset_version=recipe.opset,
            dynamo=False,
            # Folding would make weights that the file does not have. ONNX Runtime folds when it loads.
            do_constant_folding=False,
        )
        return onnx.load(path)


def remove_casts_after_softmax(model: onnx.ModelProto) -> None:
    """Attention casts its weights to the type that they already have, which would take them out of FP16."""
    producers = {name: node for node in model.graph.node for name in node.output}
    for node in list(model.graph.node):
        source = producers.get(node.input[0]) if node.op_type == "Cast" else None
        if source is not None and source.op_type == "Softmax":
            source.output[0] = node.output[0]
            producers[node.output[0]] = source
            model.graph.node.remove(node)


def offsets_by_content(weights: bytes) -> dict[bytes, int]:
    """Where each tensor starts, by its hash. Names would not do, since transformers renames weights."""
    start = 8 + int.from_bytes(weights[:8], "little")
    header = json.loads(weights[8:start])
    header.pop("__metadata__", None)
    view = memoryview(weights)
    spans = [(start + entry["data_offsets"][0], start + entry["data_offsets"][1]) for entry in header.values()]
    return {hashlib.sha256(view[first:end]).digest(): first for first, end in spans}


def remove_weights(model: onnx.ModelProto, weights: bytes) -> None:
    offsets = offsets_by_content(weights)
    for tensor in model.graph.initializer:
        length = len(tensor.raw_data)
        offset = offsets.get(hashlib.sha256(tensor.raw_data).digest())
        if offset is not None:
            onnx.external_data_helper.set_external_data(tensor, WEIGHTS, offset, length)
            tensor.ClearField("raw_data")
        elif length > MAX_INLINE_BYTES:
            sys.exit(f"error: {tensor.name} is not in {WEIGHTS}")
    del model.graph.value_info[:]


def largest_difference(graph: bytes, weights: bytes, module: Outputs, recipe: Recipe) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, WEIGHTS).write_bytes(weights)
        Path(scratch, "model.onnx").write_bytes(graph)
        session = onnxruntime.InferenceSession(f"{scratch}/model.onnx", providers=["CPUExecutionProvider"])
        outputs = session.run(recipe.outputs, {recipe.input: recipe.probe.numpy()})
    pairs = zip(outputs, module(recipe.probe), strict=True)
    return max(float(np.abs(ours - theirs.numpy()).max()) for ours, theirs in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    name = parser.parse_args().name
    recipe = RECIPES[name]

    torch.set_grad_enabled(False)
    weights = Path(huggingface_hub.hf_hub_download(recipe.repo, WEIGHTS, revision=recipe.commit)).read_bytes()
    model_class = getattr(transformers, recipe.model_class)
    model = model_class.from_pretrained(recipe.repo, revision=recipe.commit, attn_implementation="eager")
    module = Outputs(getattr(model, recipe.tower) if recipe.tower else model, recipe).eval()
    traced = trace(module, recipe)
    remove_casts_after_softmax(traced)
    remove_weights(traced, weights)
    graph = traced.SerializeToString()
    difference = largest_difference(graph, weights, module, recipe)
    if not difference <= TOLERANCE:
        sys.exit(f"error: the graph's outputs differ from PyTorch's by {difference}")

    path = GRAPHS / f"{name}.onnx.gz"
    path.write_bytes(gzip.compress(graph, mtime=0))
    print(f"{path}: {path.stat().st_size} bytes, within {difference:.1e} of PyTorch")
    print(f"{WEIGHTS}: {len(weights)} bytes, SHA-256 {hashlib.sha256(weights).hexdigest()}")


if __name__ == "__main__":
    main()
