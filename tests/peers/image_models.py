#!/usr/bin/env python3
# /// script
# dependencies = ["onnx", "pillow", "timm", "torch", "torchvision", "transformers", "ultralytics"]
# ///
"""Compares `sightd op embed` and `sightd op classify` with the makers' code, on COCO's labelled boxes.

Ultralytics' classifier has random weights, and the others their published ones. Both sides read the
same crops from PNG files, since JPEG decoders differ. As a control, each measure is also taken with
sightd's results in the wrong order, and must fail.
"""

import argparse
import contextlib
import hashlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from detector_families import enliven
from PIL import Image

EXPORT = Path(__file__).parents[2] / "deploy/export-classifier.py"
SIGLIP = "google/siglip2-base-patch16-224"
CLASSIFIERS = ["timm/resnet18.a1_in1k", "microsoft/resnet-50"]
ULTRALYTICS = "yolo11n-cls.yaml"
TEXTS = [
    "a man in a red jacket",
    "A White VAN, parked by the gate!",
    "ein Mann mit gelbem Schutzhelm, 5 m entfernt",
    "赤い服を着た人 🚲",
    " ".join(["dog"] * 63),
]
LEAST_COSINE = 0.99
MOST_PRECISION_DIFFERENCE = 0.02
MOST_PROBABILITY_DIFFERENCE = 0.02


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boxes", type=int, help="take a seeded sample of this many [default: all]")
    parser.add_argument(
        "--classifiers", nargs="*", default=CLASSIFIERS, metavar="NAME", help=f"names on the Hub, or {ULTRALYTICS}"
    )
    parser.add_argument("--embedding-model", default=SIGLIP, metavar="NAME", help="a SigLIP 2; '' for none")
    parser.add_argument("--cache", type=Path, help="keep the exports and the makers' results in this folder")
    parser.add_argument("--options", default="--backend cpu", help="for sightd [default: %(default)s]")
    return parser.parse_args()


def cut_crops(folder, count):
    """The files of the crops, and their labels."""
    coco = Path(os.environ["SIGHTD_TEST_DATA"], "coco")
    data = json.loads((coco / "instances_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in data["categories"]}
    pictures = {image["id"]: coco / "images" / image["file_name"] for image in data["images"]}
    boxes = [box for box in data["annotations"] if not box["iscrowd"] and pictures[box["image_id"]].exists()]
    boxes = random.Random(0).sample(boxes, count or len(boxes))
    for box in boxes:
        x, y, width, height = box["bbox"]
        corners = (math.floor(x), math.floor(y), math.ceil(x + width), math.ceil(y + height))
        Image.open(pictures[box["image_id"]]).convert("RGB").crop(corners).save(folder / f"{box['id']}.png")
    return [folder / f"{box['id']}.png" for box in boxes], np.array([names[box["category_id"]] for box in boxes])


class Comparison:
    def __init__(self, args, scratch):
        self.options, self.cache = args.options.split(), args.cache or scratch
        self.cache.mkdir(parents=True, exist_ok=True)
        self.crops, self.labels = cut_crops(scratch, args.boxes)
        self.failures = []

    def sightd(self, *words):
        command = [os.environ["SIGHTD_BIN"], "op", *words, *self.options]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def exported(self, name):
        folder = self.cache / name.replace("/", "--")
        if not (folder / "config.json").exists():
            subprocess.run([sys.executable, EXPORT, name, folder], check=True)
        return folder

    def reference(self, compute, *inputs):
        """The arrays that `compute` returns for the crops and `inputs`."""
        key = [transformers.__version__, timm.__version__, [crop.name for crop in self.crops], inputs]
        file = self.cache / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.npz"
        if not file.exists():
            np.savez(file, **compute([Image.open(crop) for crop in self.crops], *inputs))
        return np.load(file)

    def check(self, what, measure, ours, holds):
        value = measure(ours)
        print(f"{what}: {value:.6g}", flush=True)
        if not holds(value):
            self.failures.append(what)
        if holds(measure(np.roll(ours, 1, axis=0))):
            self.failures.append(f"the control of: {what}")


def unit(features):
    return torch.nn.functional.normalize(torch.cat([each.pooler_output for each in features])).numpy()


def makers_embeddings(pictures, name, texts):
    model = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoProcessor.from_pretrained(name)
    context = model.config.text_config.max_position_embeddings

    def tokens(text):
        # SigLIP 2 was trained on lower case, and its documentation leaves that step to the caller.
        return processor(text=[text.lower()], padding="max_length", max_length=context, return_tensors="pt")

    return {
        "images": unit(model.get_image_features(**processor(images=each, return_tensors="pt")) for each in pictures),
        "texts": unit(model.get_text_features(**tokens(text)) for text in texts),
        "scale": model.logit_scale.exp().item(),
    }


def ultralytics_results(crops, folder):
    """An exported classifier, and what its makers' code makes of the crops."""
    from ultralytics import YOLO
    from ultralytics.data.augment import classify_transforms

    torch.manual_seed(0)
    yolo, pictures = YOLO(ULTRALYTICS), [Image.open(crop) for crop in crops]
    yolo.model.transforms = classify_transforms(224)
    enliven(yolo.model, pictures[:32])
    # With a larger gain, one class stands out.
    yolo.model.model[-1].linear.weight *= 30
    results = [yolo.predict(picture, imgsz=224, verbose=False)[0] for picture in pictures]
    probabilities = torch.stack([result.probs.data for result in results]).numpy()
    with contextlib.chdir(folder):
        file = Path(yolo.export(format="onnx", imgsz=224, dynamic=True, simplify=False)).resolve()
    return file, {"probabilities": probabilities, "names": np.array(list(results[0].names.values()))}


def makers_probabilities(pictures, name, backend):
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        logits = [model(transform(picture)[None]) for picture in pictures]
        names = [timm.data.ImageNetInfo().index_to_description(index) for index in range(1000)]
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
        logits = [model(**processor(images=picture, return_tensors="pt")).logits for picture in pictures]
        names = [model.config.id2label[index] for index in range(model.config.num_labels)]
    return {"probabilities": torch.cat(logits).softmax(1).numpy(), "names": names}


def mean_precisions(images, queries, names, labels):
    """Over the labels: the mean average precision, and the mean precision among the first R of R boxes."""
    average, at_r = [], []
    for query, name in zip(queries, names, strict=True):
        hits = labels[np.argsort(-(images @ query), kind="stable")] == name
        precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
        average.append(precisions[hits].mean())
        at_r.append(precisions[hits.sum() - 1])
    return np.array([np.mean(average), np.mean(at_r)])


def softmax(logits):
    return torch.tensor(logits).softmax(-1).numpy()


def report_certainty(what, probabilities, truth):
    """How often an answer is given, and how often it is right, by the least probability."""
    best, is_right = probabilities.max(1), probabilities.argmax(1) == truth
    for threshold in (0, 0.5, 0.7, 0.8, 0.9):
        sure = best >= threshold
        print(f"{what}, threshold {threshold}: {sure.mean():.1%} answered, {is_right[sure].mean():.1%} of them right")


def compare_embeddings(comparison, name):
    model = [] if name == SIGLIP else ["--model", comparison.exported(name)]
    labels, names = comparison.labels, sorted({str(label) for label in comparison.labels})
    texts = names + TEXTS
    theirs = comparison.reference(makers_embeddings, name, texts)
    output = comparison.sightd("embed", *comparison.crops, *(f"--text={text}" for text in texts), *model)
    ours = {kind: np.array([each["embedding"] for each in output[kind]]) for kind in ("images", "texts")}
    for kind, embeddings in ours.items():
        comparison.check(
            f"{name}: least cosine of {len(embeddings)} {kind}",
            lambda embeddings, kind=kind: (embeddings * theirs[kind]).sum(1).min(),
            embeddings,
            lambda cosine: cosine >= LEAST_COSINE,
        )

    queries = ours["texts"][: len(names)]
    expected = mean_precisions(theirs["images"], theirs["texts"][: len(names)], names, labels)
    found = mean_precisions(ours["images"], queries, names, labels)
    print(f"{name}: mean average precision and R-precision of {len(names)} labels: {found}; the makers': {expected}")
    comparison.check(
        f"{name}: difference in mean precision",
        lambda images: np.abs(mean_precisions(images, queries, names, labels) - expected).max(),
        ours["images"],
        lambda difference: difference <= MOST_PRECISION_DIFFERENCE,
    )

    logits = theirs["scale"] * ours["images"] @ queries.T
    truth = np.searchsorted(names, labels)
    report_certainty(f"{name}: one of {len(names)} labels", softmax(logits), truth)
    pairs = [(row[own], other) for row, own in zip(logits, truth, strict=True) for other in np.delete(row, own)]
    report_certainty(f"{name}: one of 2 labels", softmax(np.array(pairs)), 0)

    if name == SIGLIP:
        compare_prompts(comparison, theirs, names)


def compare_prompts(comparison, theirs, names):
    crops, prompts = comparison.crops[:6], [f"--prompt={name}={name}" for name in names[:5]]
    answers = comparison.sightd("classify", *crops, *prompts)
    by_class = [sorted(answer["classes"], key=lambda each: each["class"]) for answer in answers]
    expected = softmax(theirs["scale"] * theirs["images"][: len(crops)] @ theirs["texts"][: len(prompts)].T)
    comparison.check(
        f"{SIGLIP}: largest difference in the probability of a prompt",
        lambda probabilities: np.abs(probabilities - expected).max(),
        np.array([[each["probability"] for each in classes] for classes in by_class]),
        lambda difference: difference <= MOST_PROBABILITY_DIFFERENCE,
    )


def compare_classifier(comparison, name):
    if name == ULTRALYTICS:
        model, theirs = ultralytics_results(comparison.crops, comparison.cache)
    else:
        model, theirs = comparison.exported(name), comparison.reference(makers_probabilities, name, "pil")
    if "/" in name and not name.startswith("timm/"):
        other = comparison.reference(makers_probabilities, name, "torchvision")
        count = (other["probabilities"].argmax(1) != theirs["probabilities"].argmax(1)).sum()
        print(f"{name}: top classes on which the two image back ends of transformers differ: {count}")
    answers = comparison.sightd("classify", *comparison.crops, "--top=1", "--model", model)
    best = [answer["classes"][0] for answer in answers]
    comparison.check(
        f"{name}: of {len(best)} top classes, those that differ",
        lambda names: (names != theirs["names"][theirs["probabilities"].argmax(1)]).sum(),
        np.array([each["label"] for each in best]),
        lambda count: count == 0,
    )
    comparison.check(
        f"{name}: largest difference in the top probability",
        lambda probabilities: np.abs(probabilities - theirs["probabilities"].max(1)).max(),
        np.array([each["probability"] for each in best]),
        lambda difference: difference <= MOST_PROBABILITY_DIFFERENCE,
    )


def main():
    args = arguments()
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(args, Path(scratch))
        for name in args.classifiers:
            compare_classifier(comparison, name)
        if args.embedding_model:
            compare_embeddings(comparison, args.embedding_model)
    if comparison.failures:
        sys.exit("error: " + "; ".join(comparison.failures))


if __name__ == "__main__":
    main()
