"""The usual alternative to `czsl fit`: a ResNet-50 that is fine-tuned, with a linear head for each label.

python -m experiments.benchmarks.fine_tuning own.csv later.csv --labels severity main_stress
"""

import csv
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
import torch.nn.functional as F
import tyro
from PIL import Image
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from czsl_models.core.devices import keep_freed_memory

BATCH, LEARNING_RATE, WEIGHT_DECAY = 16, 1e-3, 0.01


class Examples(NamedTuple):
    pictures: Tensor  # uint8 [pictures, 3, height, width]
    labels: list[list[str]]  # for each label, every picture's name


def read_examples(table: Path, labels: tuple[str, ...], width: int, height: int) -> Examples:
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    pictures = [Image.open(table.parent / row["path"]).convert("RGB").resize((width, height)) for row in rows]
    pixels = torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2)
    return Examples(pixels, [[row[label] for row in rows] for label in labels])


def logits_of(network: nn.Module, pictures: Tensor, names: list[list[str]]) -> list[Tensor]:
    """For each label, [pictures, names]."""
    mean, deviation = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])[..., None, None]
    inputs = ((pictures / 255 - mean) / deviation).contiguous(memory_format=torch.channels_last)
    return list(network(inputs).split(list(map(len, names)), 1))


def fine_tune(network: nn.Module, train: Examples, names: list[list[str]], epochs: int) -> None:
    """Train every weight with AdamW on one cycle of the learning rate. Pictures are flipped both ways."""
    targets = [torch.tensor(list(map(known.index, given))) for known, given in zip(names, train.labels, strict=True)]
    steps = math.ceil(len(train.pictures) / BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, epochs * steps, pct_start=0.15)
    network.train()
    for epoch in range(epochs):
        total = 0.0
        for rows in torch.randperm(len(train.pictures)).tensor_split(steps):
            pictures = train.pictures[rows]
            for axis in (2, 3):
                pictures = torch.where(torch.rand(len(rows), 1, 1, 1) < 0.5, pictures.flip(axis), pictures)
            logits = logits_of(network, pictures, names)
            losses = [F.cross_entropy(scores, target[rows]) for scores, target in zip(logits, targets, strict=True)]
            loss = torch.stack(losses).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps:.3f}", flush=True)
    network.eval()


def main(
    train_table: tyro.conf.Positional[Path],
    test_table: tyro.conf.Positional[Path],
    labels: tuple[str, ...],
    backbone: str = "resnet50.a1_in1k",
    width: int = 224,
    height: int = 112,
    epochs: int = 3,
) -> None:
    """Print the CPU time of reading and training, and then each label's accuracy after the last epoch.

    Args:
        train_table: A CSV file with the column `path`, and one for each label.
        test_table: Likewise. Nothing is chosen on it.
        labels: The columns to learn. Each has one name for a picture.
        backbone: A pretrained model of timm that has ImageNet's mean and deviation.
        width: The pictures are resized to this many pixels across.
        height: And to this many down.
        epochs: How often the training goes through the pictures.
    """
    keep_freed_memory()
    torch.manual_seed(0)
    started = time.process_time()
    train = read_examples(train_table, labels, width, height)
    names = [sorted(set(given)) for given in train.labels]
    network = timm.create_model(backbone, pretrained=True, num_classes=sum(map(len, names)))
    fine_tune(network.to(memory_format=torch.channels_last), train, names, epochs)
    print(f"trained on {len(train.pictures):,} pictures in {time.process_time() - started:.0f} core-seconds")
    test = read_examples(test_table, labels, width, height)
    with torch.no_grad():
        batches = [logits_of(network, pictures, names) for pictures in test.pictures.split(BATCH)]
    for number, label in enumerate(labels):
        answers = torch.cat([logits[number] for logits in batches]).argmax(1)
        is_right = np.array(names[number])[answers.numpy()] == np.array(test.labels[number])
        print(f"{label}: {is_right.mean():.1%} of {len(is_right):,} pictures are right")


if __name__ == "__main__":
    tyro.cli(main)
