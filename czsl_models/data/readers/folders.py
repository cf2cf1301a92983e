"""A tree of folders whose names are the labels."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from czsl_models.data import size_limits
from czsl_models.data.config import FolderOrder
from czsl_models.data.dataset import SplitName, prompt_text
from czsl_models.data.files.discovery import PICTURE_SUFFIXES, is_hidden, is_run_output
from czsl_models.data.findings import Findings, printable
from czsl_models.data.listing import Listing, PictureRow
from czsl_models.data.spellings import (
    NO_LABEL,
    SPLIT_SPELLINGS,
    are_pairs,
    cut_names,
    name_faults,
    split_of_folder,
    tidy,
)
from czsl_models.data.tables.columns import LabelColumns
from czsl_models.errors import InputError

DEEPEST = 3  # split, state, object
LAYOUTS = "Put pictures in a folder for each label or 'STATE OBJECT', or in two levels of folders, or add labels.csv"
BAD_NAMES = "these folders' names do not give one state and one object. Rename them, as in 'dark red_bell pepper'"
DATE = re.compile(r"(?:19|20)\d\d(?:[-_. ]?[01]\d(?:[-_. ]?[0-3]\d)?)?|[0-3]?\d[-_.][0-3]?\d[-_.](?:19|20)\d\d")
ID = re.compile(r"[a-z]*[-_ ]?\d{3,}|[0-9a-f-]{16,}", re.IGNORECASE)
NO_NAME = re.compile(r"(?:images?|imgs?|photos|pictures|jpegimages|data|batch|part)[-_ ]?\d*", re.IGNORECASE)

Levels = tuple[str, ...]  # the names of the folders between the root and a picture


class NoLabelledFoldersError(InputError):
    """The pictures lie in no folders that could be their labels."""


def read_folders(root: Path, config: LabelColumns, findings: Findings) -> Listing:
    """List the pictures below a folder, with the names of their folders as their labels, and perhaps their split.

    Raises:
        NoLabelledFoldersError: If no level of folders could be labels.
    """
    pictures = _pictures_by_folder(root, findings)
    splits = _split_folders(pictures)
    labels = {levels: levels[1:] if splits else levels for levels in pictures}
    groups: dict[Levels, str] = {}
    if config.folder_order is None:
        labels, groups = _without_dates_and_ids(labels)

    depth = _usual_depth(pictures, labels, config)
    label_folders = {names for names in labels.values() if len(names) == depth}
    if depth not in (1, 2) or all(_is_no_label(names[-1]) for names in label_folders):
        raise NoLabelledFoldersError(f"it holds no labelled pictures. {LAYOUTS}.")
    is_one_label = depth == 1 and _is_one_label({tidy(name) for (name,) in label_folders}, config)
    cells: dict[Levels, tuple[str, ...]]
    if is_one_label:
        cells = {names: (tidy(names[0]),) for names in label_folders}
    else:
        cells = _pairs(label_folders, config.folder_order, findings)

    rows = []
    for levels, paths in pictures.items():
        if len(labels[levels]) != depth:
            for path in paths:
                findings.faults.add("these pictures lie at another depth than the rest. Move them", str(path))
        elif labels[levels] in cells:
            split = splits.get(levels[0])
            rows += [PictureRow("", path, cells[labels[levels]], split, groups.get(levels, "")) for path in paths]
    if is_one_label:
        return Listing(root.name, rows, headers=config.label or ("label",))
    return Listing(root.name, rows, order=config.pair_order)


def _pictures_by_folder(root: Path, findings: Findings) -> dict[Levels, list[Path]]:
    pictures: dict[Levels, list[Path]] = {}
    for count, (levels, path) in enumerate(_walk(root, (), findings), 1):
        size_limits.check_row_count(count)
        pictures.setdefault(levels, []).append(path)
    return pictures


def _usual_depth(pictures: dict[Levels, list[Path]], labels: dict[Levels, Levels], config: LabelColumns) -> int:
    """How many levels of labels most pictures lie below."""
    pictures_at: Counter[int] = Counter()
    for levels, paths in pictures.items():
        pictures_at[len(labels[levels])] += len(paths)
    if config.known:  # most pictures may still lie at the top, not yet sorted
        del pictures_at[0]
    return max(pictures_at, key=pictures_at.__getitem__, default=0)


def _is_no_label(name: str) -> bool:
    """Whether a folder has a name such as `photos`, or `train_images`, which is no state `train` of some `images`."""
    return bool(split_of_folder(name) or NO_NAME.fullmatch(name))


def _without_dates_and_ids(labels: dict[Levels, Levels]) -> tuple[dict[Levels, Levels], dict[Levels, str]]:
    """Drop a lower level of dates or ids from the labels. Also returns each folder's group, which its id names."""
    lower = {levels: names[1] for levels, names in labels.items() if len(names) == 2}
    if not lower or not all(DATE.fullmatch(name) or ID.fullmatch(name) for name in lower.values()):
        return labels, {}
    groups = {levels: tidy("/".join(labels[levels])) for levels, name in lower.items() if not DATE.fullmatch(name)}
    return {levels: names[:1] if levels in lower else names for levels, names in labels.items()}, groups


def _is_one_label(names: set[str], config: LabelColumns) -> bool:
    """Whether one level of folders is not to be cut into states and objects."""
    if config.folder_order:
        return False
    if config.label or config.known:
        return len(config.label or config.known) == 1
    return not any("___" in name for name in names) and not are_pairs(cut_names(names).values())


def _walk(folder: Path, levels: Levels, findings: Findings) -> Iterator[tuple[Levels, Path]]:
    for path in sorted(folder.iterdir()):
        if is_hidden(path.name) or (path.is_dir() and is_run_output(path)):
            continue
        if not _is_unicode(path.name):
            findings.faults.add("these names are not in UTF-8. Rename them", str(path))
        elif path.is_dir() and len(levels) == DEEPEST:  # this also ends a loop of links
            findings.faults.add(f"these folders lie too deep. {LAYOUTS}", str(path))
        elif path.is_dir():
            yield from _walk(path, (*levels, path.name), findings)
        elif path.suffix.lower() in PICTURE_SUFFIXES:
            yield levels, path
        elif levels:
            findings.warnings.add("these files are not named as pictures, and are left out", str(path))


def _is_unicode(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def _split_folders(folders: Iterable[Levels]) -> dict[str, SplitName]:
    """The top folders that are splits. A folder named `train` is a split only if its siblings are splits too."""
    tops = {levels[0] for levels in folders if levels}
    splits = {top: SPLIT_SPELLINGS[top.lower()] for top in tops if top.lower() in SPLIT_SPELLINGS}
    others = sorted(tops - splits.keys())
    if others and len(splits) > 1:
        raise InputError(
            f"{printable(' and '.join(sorted(splits)))} are folders of splits, but {printable(others[0])} beside them "
            "is not. Name it train, val or test, or move it away."
        )
    return {} if others else splits


def _pairs(folders: set[Levels], order: FolderOrder | None, findings: Findings) -> dict[Levels, tuple[str, ...]]:
    """The label of each folder that has a clear one. The folders are all of one depth."""
    example = min(folders)
    if len(example) == 2 and order is None:
        raise InputError(
            f"it has two levels of folders, such as {printable('/'.join(example))}. "
            "Say which is which: --folder-order state/object or --folder-order object/state."
        )
    cut = cut_names({tidy(levels[0]) for levels in folders})
    pairs: dict[Levels, tuple[str, ...]] = {}
    for levels in sorted(folders):
        parts = levels if len(levels) == 2 else cut[tidy(levels[0])]
        if NO_LABEL.fullmatch(prompt_text(levels[-1])) and len(levels) == 1:  # `no_label` is not the state `no`
            pairs[levels] = "", ""
            continue
        if len(parts) != 2:
            findings.faults.add(BAD_NAMES, levels[0])
            continue
        state, obj = map(tidy, reversed(parts) if order == "object/state" else parts)
        faults = name_faults(state, obj)
        if faults:
            findings.faults.add(BAD_NAMES, f"{'/'.join(levels)}: {faults[0]}")
        else:
            pairs[levels] = state, obj
    return pairs
