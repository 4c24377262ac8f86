#!/usr/bin/env python3
"""Checks that deploy/cuda_rewrites.py leaves the outputs of the `transformers` detectors as they were.

The weights are random and the arithmetic is FP32. As a control, the outputs for another image must differ.
"""

import sys
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[2] / "deploy"))
import cuda_rewrites

WIDTH, HEIGHT = 192, 128
TOLERANCE = 1e-4


def resnet(layer_type, widths):
    backbone = transformers.RTDetrResNetConfig(
        depths=[1, 1, 1, 1], out_indices=[2, 3, 4], layer_type=layer_type, hidden_sizes=widths
    )
    return {"backbone_config": backbone, "encoder_in_channels": widths[1:]}


RESNET_REWRITES = {"branches", "pooling", "first convolution", "stem's ReLU", "box head"}
# For each model: its settings, and the rewrites that must apply to it.
MODELS = [
    ("rt_detr", resnet("bottleneck", [256, 512, 1024, 2048]), RESNET_REWRITES | {"attention"}),
    ("rt_detr_v2", resnet("basic", [64, 128, 256, 512]), RESNET_REWRITES - {"branches"}),
    ("d_fine", {}, {"box head"}),
]


def applied_rewrites(model):
    kinds = {name: type(layer).__name__ for name, layer in model.named_modules()}
    signs = {
        "branches": not any(".bottlenecks." in name and name.endswith(".conv2") for name in kinds),
        "pooling": "AvgPool2d" not in kinds.values(),
        "first convolution": "BlockConvolution" in kinds.values(),
        "stem's ReLU": any(name.endswith(".pooler.1") for name in kinds),
        "box head": "LazyBoxHead" in kinds.values(),
        "attention": "GatherAttention" in kinds.values(),
    }
    return {name for name, is_applied in signs.items() if is_applied}


def random_model(model_type, settings):
    config = transformers.AutoConfig.for_model(model_type, num_labels=5, num_queries=20, decoder_layers=2, **settings)
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    # A fresh model has zeros and ones where a trained one has values, which would hide a mistake.
    for name, values in model.state_dict().items():
        if name.endswith("running_var"):
            values.uniform_(0.5, 1.5)
        elif name.endswith(("bias", "running_mean")):
            values += 0.1 * torch.randn_like(values)
        elif name.endswith("weight") and values.dim() > 1:
            torch.nn.init.normal_(values, std=values[0].numel() ** -0.5)
        elif name.endswith("weight"):
            values.uniform_(0.7, 1.3)
    return model


def outputs(model, images):
    result = model(pixel_values=images)
    return torch.cat([result.logits, result.pred_boxes], -1)


def main():
    torch.set_grad_enabled(False)
    passed = True
    for model_type, settings, rewrites in MODELS:
        torch.manual_seed(0)
        model, images = random_model(model_type, settings), 4 * torch.randn(2, 3, HEIGHT, WIDTH)
        expected, applied_before = outputs(model, images), applied_rewrites(model)
        cuda_rewrites.rewrite(model)
        found = outputs(model, images)
        error, control = ((each - expected).abs().max() for each in (found, found.flip(0)))
        missing = rewrites - (applied_rewrites(model) - applied_before)
        print(f"{model_type}: largest difference {error:.1e}, control {control:.1e}, not rewritten: {missing or 'none'}")
        passed &= bool(error < TOLERANCE and control > 100 * TOLERANCE and not missing)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
