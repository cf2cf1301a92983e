"""What starting from the names and picking the pictures gain, whether the promise holds, and how fast a batch comes.

A table's labels answer for the person who would label. `docs/results.md` has the method and the results.
"""

import hashlib
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median, stdev
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import torch
import tyro

from czsl_models.backbones.load import keeping_backbones
from czsl_models.core.devices import CPU
from czsl_models.core.model import build_model, encoder_of
from czsl_models.core.model_config import SIGLIP
from czsl_models.core.settings import Settings
from czsl_models.data.dataset import Pictures
from czsl_models.data.label_table import ColumnInfo, LabelTable
from czsl_models.data.splits.components import linked
from czsl_models.saved.tagger import frozen_outputs
from czsl_models.tagging.calibration import Calibrated
from czsl_models.tagging.collection import NO_NAMES, Collection, GivenLabel
from czsl_models.tagging.folds import FoldRows, score_fold
from czsl_models.tagging.measuring import Outcomes
from czsl_models.tagging.picking import Draft
from czsl_models.tagging.shipping import outcomes_of
from czsl_models.tagging.training import count_labels, first_pairs
from czsl_platform.cli.labelling import CollectionFlags
from czsl_platform.cluster.environment import environment, library_environment

TEST_SHARE, MOST_TESTED = 1 / 3, 400
LARGEST_BATCH = 50
COLOURS = ("black", "blue", "green", "red", "white", "yellow")
THINGS = ("bag", "chair", "cup", "dress", "hat", "lamp", "shirt", "shoe")


def gain(
    source: Annotated[CollectionFlags, tyro.conf.arg(name="")],
    counts: tuple[int, ...] = (25, 50, 100, 200),
    draws: int = 10,
) -> None:
    """Print the accuracy of the overall answer against the number of labels, as a mean and its standard error.

    Each draw sets a third of the groups aside to test on. To save time, these models are not calibrated by folds. At
    the last count the picked one is, and its promise is set beside the test.
    """
    collection = Collection.open(source.collection_config())
    assert len(collection.labels) >= counts[-1], "the data has too few labels"
    collection = _labelled(collection)
    table = Draft(collection, collection.labels).table
    accuracies: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    promises = []
    for seed in range(draws):
        pool, test = _divide(collection.pictures, seed)
        alone = _accuracy(Draft(collection, {}), table, test)
        picked = _pick(collection, set(range(len(collection.pictures))).difference(pool), counts, seed)
        for count, draft in picked.items():
            random = Draft(collection, {row: collection.labels[row] for row in pool[:count]})
            accuracies["names alone"][count].append(alone)
            accuracies["picked"][count].append(_accuracy(draft, table, test))
            accuracies["random"][count].append(_accuracy(random, table, test))
            without_names = _accuracy_without_names(collection.settings, table, pool[:count], test)
            accuracies["random, no --names"][count].append(without_names)
        promises.append(_promise(collection, picked[counts[-1]], table, test))
        print(f"Draw {seed + 1} of {draws} is done", file=sys.stderr, flush=True)

    print(f"| labels | {' | '.join(map(str, counts))} |\n|---|{'---|' * len(counts)}")
    for way, by_count in accuracies.items():
        print(f"| {way} | {' | '.join(map(_mean_with_error, by_count.values()))} |")
    promised, low, high, later = np.array(promises).T
    print(
        f"With {counts[-1]} picked labels: promised {promised.mean():.1f} ({low.mean():.1f} to {high.mean():.1f}), "
        f"tested {later.mean():.1f}. The interval holds in {((low <= later) & (later <= high)).sum()} of {draws}."
    )


def _labelled(collection: Collection) -> Collection:
    """Without the pictures for which the table has no answer."""
    rows = sorted(collection.labels)
    labels = {number: collection.labels[row] for number, row in enumerate(rows)}
    return replace(collection, pictures=collection.pictures.take(rows), labels=labels)


def _divide(pictures: Pictures, seed: int) -> tuple[list[int], list[int]]:
    """The rows that may be labelled, and those to test on, each in a random order. No group is in both."""
    random = np.random.default_rng(seed)
    groups = linked(pictures.digests, pictures.groups, pictures.originals)
    pool: list[int] = []
    test: list[int] = []
    for number in random.permutation(len(groups)):
        fits = len(test) + len(groups[number]) <= TEST_SHARE * len(pictures)
        (test if fits else pool).extend(groups[number])
    return random.permutation(pool).tolist(), random.permutation(test).tolist()[:MOST_TESTED]


def _pick(collection: Collection, skip: set[int], counts: Sequence[int], seed: int) -> dict[int, Draft]:
    labels: dict[int, GivenLabel] = {}
    draft, drafts = Draft(collection, labels, seed=seed), {}
    for count in counts:
        while len(labels) < count:
            batch = draft.next_batch(min(LARGEST_BATCH, count - len(labels)), skip)
            assert batch, f"the data has too few pictures for {count} labels"
            labels |= {pick.row: GivenLabel(collection.labels[pick.row].values, pick.drawn) for pick in batch}
            draft = Draft(collection, labels, seed=seed)
        drafts[count] = draft
    return drafts


def _accuracy(draft: Draft, table: LabelTable, test: list[int]) -> float:
    grid = torch.tensor(first_pairs(table)[1].grid())
    return _percent_right(Outcomes.of(draft.probabilities(test), grid, count_labels(draft.table), table, test))


def _accuracy_without_names(settings: Settings, table: LabelTable, train: list[int], test: list[int]) -> float:
    """As a fit has it without --names: only the names that the labels show are candidates. The prior is the same."""
    unlisted = replace(table, columns=tuple(replace(column, is_listed=False) for column in table.columns))
    settings = settings.replace({"model.from_names": False})
    settings = settings.replace(settings.model.defaults_in_fit(len(train)))
    fold = score_fold([settings], unlisted, FoldRows(train, test), CPU)
    return _percent_right(outcomes_of(fold, Calibrated.without_folds(table.take(train))))


def _promise(collection: Collection, draft: Draft, table: LabelTable, test: list[int]) -> list[float]:
    """What the folds promise, the ends of its interval, and what the model that they calibrate gets on the test."""
    assert draft.validation
    expected = draft.validation.expected
    fold = score_fold([collection.settings], table, FoldRows(draft.rows, test), CPU)
    assert expected.all is not None
    assert expected.interval["all"]
    return [expected.all, *expected.interval["all"], _percent_right(outcomes_of(fold, draft.validation.calibrated))]


def _percent_right(outcomes: Outcomes) -> float:
    return 100 * float(outcomes.overall.is_right[outcomes.overall.is_labelled].mean())


def _mean_with_error(values: list[float]) -> str:
    return f"{fmean(values):.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"


def speed(
    pictures: tuple[int, ...] = (10_000, 100_000), labels: int = 500, repeats: int = 3, backbone: str = SIGLIP
) -> None:
    """Time a batch of 50 and a search, in CPU seconds. The features are generated, in a store of their own."""
    settings = Settings.parse({"model": {"name": "stack", "from_names": True}, "backbone": backbone})
    model = build_model(settings.replace(settings.model.defaults_in_fit(labels)), NO_NAMES, CPU)
    columns = tuple(
        ColumnInfo(header=header, kind="one", names=names) for header, names in (("colour", COLOURS), ("thing", THINGS))
    )
    for count in pictures:
        with TemporaryDirectory() as folder, environment({"CZSL_CACHE": folder}):
            digests = tuple(hashlib.sha256(str(row).encode()).hexdigest() for row in range(count))
            pair_of = {digest: (row % len(COLOURS), row // 7 % len(THINGS)) for row, digest in enumerate(digests)}
            assert model.extractor
            widths = [model.extractor.width, *(2 * model.extractor.block_widths[0] for _ in model.moments)]
            for output, width in zip(frozen_outputs(model), widths, strict=True):
                generate = partial(_features, pair_of, torch.randn(len(COLOURS) + len(THINGS), width))
                encoder_of(model).encoding.table(output).computed(digests, generate, "Generating features")
            collection = Collection(Pictures((Path(),) * count, digests), model, columns)
            given = {
                row: GivenLabel(((COLOURS[colour],), (THINGS[thing],)))
                for row, (colour, thing) in enumerate(map(pair_of.__getitem__, digests[:labels]))
            }
            Draft(collection, {}).next_batch(1)  # the features are read and the names encoded, as when a page opens
            batch = _seconds(lambda _: Draft(collection, given).next_batch(LARGEST_BATCH), repeats)  # noqa: B023
            search = _seconds(lambda number: collection.search(f"{number} red dresses"), repeats)  # noqa: B023
            print(f"{count:,} pictures and {labels} labels: a batch in {batch}, a search in {search}", flush=True)


def _features(pair_of: Mapping[str, tuple[int, int]], effects: torch.Tensor, digests: Sequence[str]) -> np.ndarray:
    """Noise, with a little of each name's direction."""
    colours, things = torch.tensor([pair_of[digest] for digest in digests]).T
    signal = effects[colours] + effects[len(COLOURS) + things]
    return (0.1 * signal + torch.randn_like(signal)).numpy()


def _seconds(work: Callable[[int], object], repeats: int) -> str:
    times = []
    for number in range(repeats):
        start = time.process_time()
        work(number)
        times.append(time.process_time() - start)
    return f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with library_environment(), keeping_backbones():
        tyro.extras.subcommand_cli_from_dict({"gain": gain, "speed": speed})
