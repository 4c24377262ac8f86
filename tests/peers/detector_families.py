#!/usr/bin/env python3
# /// script
# dependencies = [
#     "onnx", "onnxruntime", "pillow", "rfdetr", "timm", "torch", "torchvision", "transformers", "ultralytics",
# ]
# ///
"""Compares `sightd op detect` with each maker's own pre- and post-processing, in PyTorch.

DETR has its published weights, and the others random ones. As a control, sightd also gets each
picture with red and blue exchanged, which must lower the agreement.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from PIL import Image
from torchvision.ops import box_iou
from torchvision.transforms.functional import to_tensor

EXPORT = Path(__file__).parents[2] / "deploy/export-detector.py"
SIDE = 256
BEST = 20
LEAST_AGREEMENT = 0.85
SMALL_RESNET = transformers.RTDetrResNetConfig(depths=[1, 1, 1, 1], out_indices=[2, 3, 4])


def enliven(model, pictures):
    """Fresh weights give nearly the same output for every picture; these depend on it."""
    model.eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            layer.reset_running_stats()
            # A small gain keeps the layers near linear, so rounding errors do not grow through them.
            torch.nn.init.constant_(layer.weight, 0.3)
            torch.nn.init.constant_(layer.bias, 0.6)
            layer.train()
    with torch.no_grad():
        model(torch.stack([to_tensor(picture.resize((SIDE, SIDE))) for picture in pictures]))
    model.eval()


def hugging_face(name, folder, *options):
    subprocess.run([sys.executable, EXPORT, name, folder / "export", *options], check=True)
    return folder / "export", reference(name)


def reference(name):
    model = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def detect(picture):
        with torch.no_grad():
            outputs = model(**processor(images=picture, return_tensors="pt"))
        found = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[picture.size[::-1]])[0]
        return found["boxes"], found["scores"], [model.config.id2label[int(label)] for label in found["labels"]]

    return detect


def random_hugging_face(model_type, *options, **changes):
    def make(folder, pictures):
        small = {"num_labels": 5, "num_queries": 40, "decoder_layers": 2, "freeze_backbone_batch_norms": False}
        config = transformers.AutoConfig.for_model(model_type, **small, **changes)
        model = transformers.AutoModelForObjectDetection.from_config(config)
        enliven(model, pictures)
        model.save_pretrained(folder / "weights")
        transformers.RTDetrImageProcessor(size={"width": SIDE, "height": SIDE}).save_pretrained(folder / "weights")
        return hugging_face(folder / "weights", folder, *options)

    return make


def ultralytics(config, side=SIDE, **options):
    def make(folder, pictures):
        os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
        from ultralytics import RTDETR, YOLO

        yolo = (RTDETR if config.startswith("rtdetr") else YOLO)(config)
        head = yolo.model.model[-1]
        for branch in [*getattr(head, "cv3", []), *getattr(head, "one2one_cv3", [])]:
            torch.nn.init.constant_(branch[-1].bias, -4.0)
            torch.nn.init.normal_(branch[-1].weight, std=0.3)
        enliven(yolo.model, pictures)
        yolo.model.pt_path = str(folder / "yolo.pt")
        exported = yolo.export(format="onnx", imgsz=side, simplify=False, **options)

        def detect(picture):
            found = yolo.predict(picture, imgsz=side, conf=0.002, rect=False)[0]
            return found.boxes.xyxy, found.boxes.conf, [found.names[int(label)] for label in found.boxes.cls]

        return exported, detect

    return make


def rf_detr(as_on_the_hub):
    def make(folder, _):
        import onnx
        from rfdetr import RFDETRNano

        model = RFDETRNano(pretrain_weights=None, resolution=SIDE, num_classes=4, num_queries=40, device="cpu")
        model.export(output_dir=str(folder), verbose=False)
        if as_on_the_hub:
            # The names and the config of the built-in models' repositories, which wrongly turns normalisation off.
            path = next(folder.glob("*.onnx"))
            graph = onnx.load(path)
            for output, name in zip(graph.graph.output, ["pred_boxes", "logits"], strict=True):
                graph.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
                output.name = name
            onnx.save(graph, path)
            config = {"model_type": "rf_detr", "id2label": {label: str(label) for label in range(5)}}
            (folder / "config.json").write_text(json.dumps(config))
            (folder / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
        else:
            (folder / "labels.txt").write_text("0\n1\n2\n3\n4\n")

        def detect(picture):
            found = model.predict(picture, threshold=0)
            return torch.tensor(found.xyxy), torch.tensor(found.confidence), [str(label) for label in found.class_id]

        return folder, detect

    return make


FAMILIES = {
    "detr": lambda *_: ("detr", reference("facebook/detr-resnet-50")),
    "detr-resnet-50": lambda folder, _: hugging_face("facebook/detr-resnet-50", folder),
    "detr-resnet-50-fp16": lambda folder, _: hugging_face("facebook/detr-resnet-50", folder, "--fp16"),
    "yolov8": ultralytics("yolov8n.yaml"),
    "yolo11": ultralytics("yolo11n.yaml", dynamic=True),
    "yolo11-nms": ultralytics("yolo11n.yaml", nms=True, conf=0.002),
    "yolov10": ultralytics("yolov10n.yaml"),
    "yolo26": ultralytics("yolo26n.yaml"),
    "yolo26-96": ultralytics("yolo26n.yaml", side=96),
    "ultralytics-rt-detr": ultralytics("rtdetr-l.yaml"),
    "rt-detr": random_hugging_face("rt_detr", backbone_config=SMALL_RESNET),
    "rt-detr-fp16": random_hugging_face("rt_detr", "--fp16", backbone_config=SMALL_RESNET),
    "d-fine": random_hugging_face("d_fine"),
    "rf-detr": rf_detr(as_on_the_hub=False),
    "rf-detr-hub": rf_detr(as_on_the_hub=True),
}


def agreements(args, model, picture, expected, least_score, folder):
    """For each of the maker's best boxes, its overlap with sightd's of that label and about that score."""
    boxes, scores, labels = expected
    boxes = torch.minimum(boxes.float().clamp(min=0), torch.tensor(picture.size * 2))
    is_seen = (boxes[:, 2:] > boxes[:, :2]).all(1) & (scores > least_score)
    best = [int(index) for index in scores.argsort(descending=True) if is_seen[index]][:BEST]
    picture.save(folder / "picture.png")
    command = [args.sightd, "op", "detect", folder / "picture.png", "--model", model, "--threshold", "0.001"]
    command += ["--precision", args.precision] if args.precision else []
    found = json.loads(subprocess.check_output([*command, "--backend", args.backend, "--log", "warn"]))
    corners = torch.tensor([[x, y, x + w, y + h] for x, y, w, h in (each["box"] for each in found)])
    for index in best:
        is_alike = [each["label"] == labels[index] and abs(each["score"] - scores[index]) < 0.02 for each in found]
        yield float((box_iou(boxes[index][None], corners) * torch.tensor(is_alike)).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--sightd", default="target/release/sightd")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--precision", choices=["original", "fp16"])
    parser.add_argument("--family", action="append", choices=FAMILIES)
    args = parser.parse_args()
    pictures = [Image.open(path).convert("RGB") for path in args.pictures]

    rows, passed = [], True
    for name in args.family or FAMILIES:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            model, detect = FAMILIES[name](Path(scratch), pictures)
            overlaps, control = [], []
            for picture in pictures:
                rest = detect(picture), 0.7 if name.startswith("detr") else 0, Path(scratch)
                overlaps += agreements(args, model, picture, *rest)
                control += agreements(args, model, Image.merge("RGB", picture.split()[::-1]), *rest)
        share, control_share = ((torch.tensor(each) > 0.95).float().mean() for each in (overlaps, control))
        passed &= bool(share >= LEAST_AGREEMENT and control_share < share)
        median = torch.tensor(overlaps).median()
        rows.append(f"| {name} | {len(overlaps)} | {share:.0%} | {median:.3f} | {control_share:.0%} |")
    print("| Family | Boxes | Agree | Median overlap | Control |", "| --- " * 5 + "|", *rows, sep="\n")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
