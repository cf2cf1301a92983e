"""A shop's table in miniature: a long tail, a second attribute, and pictures that are hard to tell apart."""

import csv

import numpy as np
from PIL import Image

COLOURS = ("red", "green", "blue", "yellow", "pink", "teal")
PRODUCTS = ("bag", "belt", "cap", "ring", "shoe", "sock", "tie", "watch")
FINISHES = ("dark", "light")
HEADER = ("path", "Colour", "Finish", "Product")
COLUMNS = {"state_column": "colour", "object_column": "product"}


def catalogue_rows(folder, count, seed=0, noise=25):
    """Draws `count` pictures by Zipf's law, and returns their rows."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    tints, masks = fixed.uniform(0, 255, (len(COLOURS), 3)), fixed.random((len(PRODUCTS), 4, 4)) < 0.5
    shares = 1 / (1 + fixed.permutation(len(COLOURS) * len(PRODUCTS))) ** 1.2
    rows = []
    for number, pair in enumerate(random.choice(len(shares), count, p=shares / shares.sum())):
        (colour, product), finish = divmod(pair, len(PRODUCTS)), random.integers(2)
        pixels = np.where(np.tile(masks[product], (4, 4))[..., None], tints[colour], 40 + 170 * finish)
        pixels = pixels + random.normal(0, noise / 2, 3) + random.normal(0, noise, pixels.shape)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path := folder / f"{seed}-{number}.png")
        rows.append([str(path), COLOURS[colour], FINISHES[finish], PRODUCTS[product]])
    return rows


def product_rows(folder, count, shots=3):
    """Products whose labels cannot be told from their looks, each in several shots named PRODUCT-SHOT.png."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        looks = random.uniform(0, 255, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        labels = [random.choice(names) for names in (COLOURS[:3], FINISHES, PRODUCTS[:3])]
        for shot in range(shots):
            pixels = looks + random.normal(0, 15, looks.shape)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path := folder / f"{number}-{shot}.png")
            rows.append([str(path), *labels])
    return rows


def leaf_rows(folder, count, seed, noise=0.5):
    """Rust shows in one colour and the severity in another, but no healthy leaf has rust."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        severity = random.integers(3)
        has_rust = severity > 0 and random.random() < 0.6
        colour = 100 + 30 * (np.array([has_rust, severity, 0]) + random.normal(0, noise, 3))
        pixels = colour + random.normal(0, 10, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path := folder / f"{seed}-{number}.png")
        rows.append([str(path), "rust" if has_rust else "no rust", "", ("healthy", "low", "high")[severity]])
    return rows


def write_rows(path, rows, header=HEADER):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def with_gaps(rows, share=0.2):
    random = np.random.default_rng(0)
    return [[path, *("" if random.random() < share else cell for cell in cells)] for path, *cells in rows]
