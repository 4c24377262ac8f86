#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = ["onnx", "pillow", "timm", "torch", "torchvision", "transformers"]
# ///
"""Turns an image classifier of timm or transformers, or a SigLIP 2, into a folder that sightd loads."""

import argparse
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

OPSET = 17


def read_config(name: str) -> dict[str, Any]:
    import huggingface_hub

    path = Path(name, "config.json") if Path(name).is_dir() else huggingface_hub.hf_hub_download(name, "config.json")
    return json.loads(Path(path).read_text(encoding="utf-8"))


def trace(model: Any, call: Callable[[Any], Any], example: Any, names: tuple[str, str], path: Path) -> None:
    """Exports `call`, which runs `model`. `names` are those of its input and its output."""
    import torch

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, values: torch.Tensor) -> torch.Tensor:
            return call(values)

    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Network().eval(),
            # With a batch of one, tracing could mistake the batch axis for one that broadcasts.
            (torch.cat([example, example]),),
            str(path),
            input_names=[names[0]],
            output_names=[names[1]],
            dynamic_axes={name: {0: "batch"} for name in names},
            opset_version=OPSET,
            dynamo=False,
        )


def export_timm(name: str, config: dict[str, Any], out: Path) -> None:
    import timm
    import torch

    source = "local-dir" if Path(name).is_dir() else "hf-hub"
    model = timm.create_model(f"{source}:{name}", pretrained=True, exportable=True)
    example = torch.zeros(1, *model.pretrained_cfg["input_size"])
    trace(model, model, example, ("pixel_values", "logits"), out / "model.onnx")
    subset = timm.data.infer_imagenet_subset(model)
    if subset and not config.get("label_names"):
        classes = timm.data.ImageNetInfo(subset)
        names = [classes.index_to_description(index, detailed=False) for index in range(classes.num_classes())]
        config["label_names"] = names
    (out / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")


def save_image_processor(name: str, out: Path) -> Any:
    """Returns what the processor makes of an image."""
    import transformers
    from PIL import Image

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    processor.save_pretrained(out)
    return processor(images=Image.new("RGB", (640, 480)), return_tensors="pt")["pixel_values"]


def export_classifier(name: str, out: Path) -> None:
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name, attn_implementation="eager").float()
    example = save_image_processor(name, out)
    trace(model, lambda pixels: model(pixels).logits, example, ("pixel_values", "logits"), out / "model.onnx")
    model.config.save_pretrained(out)


def export_towers(name: str, out: Path) -> None:
    import transformers

    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager").float()
    pixels = save_image_processor(name, out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    context = model.config.text_config.max_position_embeddings
    tokens = tokenizer("a photo", padding="max_length", max_length=context, return_tensors="pt")["input_ids"]

    def embed_image(values: Any) -> Any:
        return model.get_image_features(pixel_values=values).pooler_output

    def embed_text(values: Any) -> Any:
        return model.get_text_features(input_ids=values).pooler_output

    trace(model, embed_image, pixels, ("pixel_values", "image_embeds"), out / "vision_model.onnx")
    trace(model, embed_text, tokens, ("input_ids", "text_embeds"), out / "text_model.onnx")
    tokenizer.save_pretrained(out)
    model.config.save_pretrained(out)


def export(name: str, out: Path) -> str:
    """Returns the operator that runs the model."""
    config = read_config(name)
    is_classifier = any("Classification" in kind for kind in config.get("architectures") or [])
    is_embedding_model = config.get("model_type") == "siglip" and not is_classifier
    out.mkdir(parents=True, exist_ok=True)
    # Export to a temporary folder, so that a failure leaves an earlier export intact.
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        if "pretrained_cfg" in config:
            export_timm(name, config, Path(scratch))
        elif is_embedding_model:
            export_towers(name, Path(scratch))
        else:
            export_classifier(name, Path(scratch))
        for file in Path(scratch).iterdir():
            os.replace(file, out / file.name)
    return "embed" if is_embedding_model else "classify"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hub, such as timm/resnet18.a1_in1k, or a folder")
    parser.add_argument("out", type=Path, help="the folder to write")
    args = parser.parse_args()
    try:
        operator = export(args.model, args.out)
    except ImportError as error:
        sys.exit(f"error: {error}\nRun this with `uv run`, or install the packages listed at its top.")
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot export {args.model}: {error}")
    print(f"Try it: sightd op {operator} IMAGE --model {args.out}")


if __name__ == "__main__":
    main()
