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
    homes = _split_folders([row for row in rows if all(row.cells)])
    splits = {parent: split for parent, (_, split) in homes.items()}
    names = sorted({home.name for home, _ in homes.values()})
    if len(set(splits.values())) < 2:
        if "train" not in splits.values() and any(row.path.parent not in homes for row in rows):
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
    pairs = defaultdict(set)
    for row in rows:
        pairs[row.path.parent].add(row.cells)
    plain = {parent: Path(os.path.normpath(parent)) for parent in pairs}
    shared = len(Path(os.path.commonpath(plain.values())).parts) if plain else 0
    above = {parent: [*reversed(path.parents), path][shared:] for parent, path in plain.items()}
    splits = _named_splits({folder for folders in above.values() for folder in folders})
    above = {parent: [child for child in folders if child in splits] for parent, folders in above.items()}
    unlike_labels = {
        folder
        for parent, folders in above.items()
        for folder in folders
        if any(prompt_text(folder.name) not in map(prompt_text, pair) for pair in pairs[parent])
    }
    places = {folder.parent for folder in unlike_labels}
    homes = {parent: [child for child in folders if child.parent in places] for parent, folders in above.items()}
    return {parent: (folders[0], splits[folders[0]]) for parent, folders in homes.items() if folders}


def _named_splits(folders: set[Path]) -> dict[Path, SplitName]:
    """Those with a split's usual name, and neighbours whose names differ only in a split's, as in `seg_train`."""
    splits = {folder: split for folder in folders if (split := split_of_folder(folder.name))}
    alike = defaultdict[object, dict[Path, SplitName]](dict)
    for folder in folders:
        words = re.findall("[a-z]+|[^a-z]+", folder.name.lower())
        for at, word in enumerate(words):
            if word in SPLIT_SPELLINGS:
                alike[folder.parent, *words[:at], None, *words[at + 1 :]][folder] = SPLIT_SPELLINGS[word]
    for neighbours in alike.values():
        splits |= neighbours if len(set(neighbours.values())) > 1 else {}
    return splits
