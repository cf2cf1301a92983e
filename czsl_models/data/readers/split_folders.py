"""A table that has no split, but whose pictures lie in folders such as train/, valid/ and test/."""

import logging
import os
import re
from collections import defaultdict
from pathlib import Path

from czsl_models.data.dataset import SplitName, prompt_text
from czsl_models.data.findings import Findings, first_few
from czsl_models.data.listing import PictureRow
from czsl_models.data.spellings import SPLIT_SPELLINGS, split_of_folder

OUTSIDE = "it lies in no split's folder; move it into one, add a split column, or use `czsl data split`"


def split_by_folders(rows: list[PictureRow], findings: Findings) -> list[PictureRow]:
    """Give each row the split of its folder, if the folders name at least two splits."""
    split_folders = _split_folders([row for row in rows if all(row.cells)])
    splits = {parent: split for parent, (_, split) in split_folders.items()}
    names = sorted({folder.name for folder, _ in split_folders.values()})
    if len(set(splits.values())) < 2:
        if "train" not in splits.values() and any(row.path.parent not in split_folders for row in rows):
            for name in names:
                heading = (
                    "this folder alone is no split, so its pictures may go to train. To keep it, add a split column"
                )
                findings.warnings.add(heading, name)
        return rows
    logging.getLogger(__name__).info(f"The split is that of the folders {first_few(names)}.")
    placed = []
    for row in rows:
        if split := splits.get(row.path.parent):
            placed.append(row._replace(split=split))
        elif not os.path.lexists(row.path):  # it is reported as missing, or skipped, when the pictures are checked
            placed.append(row._replace(split="train"))
        else:
            placed.append(row._replace(split_fault=f"{row.path}: {OUTSIDE}"))
    return placed


def _split_folders(rows: list[PictureRow]) -> dict[Path, tuple[Path, SplitName]]:
    """For each folder of pictures, the outermost folder of a split that it lies in, and that split.

    A folder that holds all the pictures is no split. Nor is one named after its pictures' label, such as the object
    `train`, unless the folder beside it is a split too.
    """
    labels_in = defaultdict(set)
    for row in rows:
        labels_in[row.path.parent].add(row.cells)
    ancestors = _ancestors_below_the_common_folder(list(labels_in))
    splits = _named_splits({ancestor for folders in ancestors.values() for ancestor in folders})

    holds_splits = set()
    for folder, labels in labels_in.items():
        for ancestor in filter(splits.get, ancestors[folder]):
            is_a_label = all(prompt_text(ancestor.name) in map(prompt_text, cells) for cells in labels)
            if not is_a_label:
                holds_splits.add(ancestor.parent)

    split_folders = {}
    for folder in labels_in:
        of_splits = [
            ancestor for ancestor in ancestors[folder] if ancestor in splits and ancestor.parent in holds_splits
        ]
        if of_splits:
            split_folders[folder] = of_splits[0], splits[of_splits[0]]
    return split_folders


def _ancestors_below_the_common_folder(folders: list[Path]) -> dict[Path, list[Path]]:
    """For each folder, those that lead down to it from the one that holds them all. It is itself the last."""
    plain = {folder: Path(os.path.normpath(folder)) for folder in folders}
    common_depth = len(Path(os.path.commonpath(plain.values())).parts) if plain else 0
    return {folder: [*reversed(path.parents), path][common_depth:] for folder, path in plain.items()}


def _named_splits(folders: set[Path]) -> dict[Path, SplitName]:
    """Those with a split's usual name, and neighbours whose names differ only in a split's, as in `seg_train`."""
    by_name = {folder: split_of_folder(folder.name) for folder in folders}
    splits = {folder: split for folder, split in by_name.items() if split}
    alike = defaultdict[object, dict[Path, SplitName]](dict)
    for folder in folders:
        words = re.findall("[a-z]+|[^a-z]+", folder.name.lower())
        for position, word in enumerate(words):
            if word in SPLIT_SPELLINGS:
                other_words = tuple(words[:position]), tuple(words[position + 1 :])
                alike[folder.parent, other_words][folder] = SPLIT_SPELLINGS[word]
    for neighbours in alike.values():
        if len(set(neighbours.values())) > 1:
            splits |= neighbours
    return splits
