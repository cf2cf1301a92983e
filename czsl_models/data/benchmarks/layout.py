"""Folders in the layout of MIT-States, UT-Zappos and C-GQA, prepared or as their archives unpack."""

import os
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from czsl_models.data import size_limits
from czsl_models.data.dataset import SPLITS, SplitName
from czsl_models.data.findings import Findings
from czsl_models.data.listing import Listing, NamedPair, PictureRow
from czsl_models.data.spellings import SPLIT_SPELLINGS, name_faults
from czsl_models.data.tables.text import read_lines
from czsl_models.errors import InputError

PAIR_FOLDER = "compositional-split-natural"
METADATA = f"metadata_{PAIR_FOLDER}.t7"
RAW_PICTURE_FOLDERS = ("release_dataset/images", "ut-zap50k-images")
PICTURE_FOLDERS = ("images", "_images", "cgqa/images", *RAW_PICTURE_FOLDERS)
BAD_ENTRIES = "the benchmark's files are damaged or do not belong together. Get a fresh copy"

Pairs = dict[SplitName, set[NamedPair]]

KEYS = ("image", "attr", "obj", "set")
PLAIN = (str, int, float, list, tuple, dict, type(None))


class MetadataEntry(NamedTuple):
    image: str
    state: str
    object: str
    split: str
    raw_image: str  # UT-Zappos: the path in the raw archive


def read_metadata(path: Path) -> list[MetadataEntry]:
    """The list of pictures in a benchmark's `.t7` file, read without running anything in it."""
    import torch  # here, so that reading any other data does not load torch

    size_limits.check_table_bytes(path.stat().st_size)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            records = torch.load(file, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception:  # the restricted unpickler raises nearly every type on damaged bytes
        raise InputError(
            f"{path.name} is damaged, or holds more than plain data. Nothing in it was run. Get a fresh copy."
        ) from None
    if not isinstance(records, list):
        raise InputError(f"{path.name} holds a {type(records).__name__}, not a list of pictures. Get a fresh copy.")
    size_limits.check_row_count(len(records))
    for number, record in enumerate(records, 1):
        if not _is_entry(record):
            raise InputError(f"entry {number} of {path.name} is not plain data with text for {', '.join(KEYS)}.")
    return [
        MetadataEntry(record["image"], record["attr"], record["obj"], record["set"], str(record.get("_image", "")))
        for record in records
    ]


def _is_entry(record: object) -> bool:
    if not isinstance(record, dict) or not all(isinstance(value, PLAIN) for value in record.values()):
        return False
    unlabelled = "NA" in (record.get("attr"), record.get("set"))  # these are dropped, whatever else they hold
    return all(key in record and (unlabelled or isinstance(record[key], str)) for key in KEYS)


def is_benchmark(folder: Path) -> bool:
    return os.path.lexists(folder / METADATA) or os.path.lexists(folder / PAIR_FOLDER)


def picture_folders(root: Path) -> list[Path]:
    """Where a benchmark's pictures may lie. Raw archives unpacked side by side leave them next to the root."""
    places = [root / name for name in PICTURE_FOLDERS] + [root.parent / name for name in RAW_PICTURE_FOLDERS]
    return [place for place in places if place.is_dir()]


def read_benchmark(root: Path, findings: Findings) -> Listing:
    if not (root / METADATA).is_file():
        raise InputError(f"it has no {METADATA}, which lists the pictures. Add it, or use `czsl data get`.")
    folders = picture_folders(root)
    if not folders:
        raise InputError(f"it has none of the picture folders {', '.join(PICTURE_FOLDERS)}. Unpack the pictures in it.")
    entries = read_metadata(root / METADATA)
    rows = _labelled_rows(entries, folders, findings)
    pairs = {split: _pairs(root, split, rows, findings) for split in SPLITS}
    listed = set().union(*pairs.values())
    kept = [row for row in rows if row.pair in listed]
    unlabelled = sum(map(_is_unlabelled, entries))
    dropped = {"with NA for state or set": unlabelled, "of a pair in no pair file": len(rows) - len(kept)}
    for why, count in dropped.items():
        if count:
            findings.warnings.add("the benchmark's protocol drops some entries", f"{count:,} {why}")
    _check_pairs_are_listed(kept, pairs, findings)
    return Listing(root.name, kept, "benchmark", pairs)


def _is_unlabelled(entry: MetadataEntry) -> bool:
    return "NA" in (entry.state, entry.split)


def _labelled_rows(entries: list[MetadataEntry], folders: list[Path], findings: Findings) -> list[PictureRow]:
    rows = []
    for number, entry in enumerate(entries, 1):
        if _is_unlabelled(entry):
            continue
        faults = name_faults(entry.state, entry.object)
        if entry.split not in SPLIT_SPELLINGS:
            faults.append(f"the set is {entry.split!r}")
        if faults:
            findings.faults.add(BAD_ENTRIES, f"entry {number} of {METADATA}: {faults[0]}")
        else:
            path = _locate(entry, folders)
            rows.append(PictureRow(f"entry {number}", path, (entry.state, entry.object), SPLIT_SPELLINGS[entry.split]))
    return rows


def _locate(entry: MetadataEntry, folders: list[Path]) -> Path:
    """Find the picture under its name in the prepared layout, or else under its name in the raw archive."""
    parent, slash, file = entry.image.rpartition("/")
    names = filter(None, [entry.image, parent.replace("_", " ") + slash + file, entry.raw_image])
    places = (folder / name for name in names for folder in folders)
    return next(filter(os.path.lexists, places), folders[0] / entry.image)


def _pairs(root: Path, split: SplitName, rows: list[PictureRow], findings: Findings) -> set[NamedPair]:
    path = root / PAIR_FOLDER / f"{split}_pairs.txt"
    if not path.is_file():
        findings.warnings.add("these pair files are missing, so their pairs are taken from the metadata", path.name)
        return {row.pair for row in rows if row.split == split}
    pairs = set()
    for number, words in enumerate(map(str.split, read_lines(path, findings)), 1):
        if len(words) == 2 and not name_faults(*words):
            pairs.add((words[0], words[1]))
        elif words:
            findings.faults.add(BAD_ENTRIES, f"line {number} of {path.name} is not a state and an object")
    return pairs


def _check_pairs_are_listed(rows: list[PictureRow], pairs: Pairs, findings: Findings) -> None:
    """Find pictures whose pair is listed only for other splits."""
    for split in SPLITS:
        allowed = pairs[split] | pairs["train"]
        unlisted = Counter(row.pair for row in rows if row.split == split and row.pair not in allowed)
        for (state, obj), count in unlisted.items():
            case = f"{state} {obj} has {count:,} {split} pictures, but is not in {split}_pairs.txt"
            if split == "train":  # training on them would make an unseen pair seen
                findings.faults.add(BAD_ENTRIES, case)
            else:
                findings.warnings.add("these pairs are added to their split's candidates", case)
