"""The commands for pictures that lack labels: `pick`, `label` and `search`."""

import shlex
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import tyro

from czsl_models.data.config import CollectionConfig
from czsl_models.data.findings import printable
from czsl_models.data.label_table import RANDOM
from czsl_models.data.tables.writing import DRAWN_COLUMN
from czsl_models.errors import InputError
from czsl_platform.cli.output import print_json, print_text
from czsl_platform.cli.table_flags import TableFlags


class CollectionFlags(TableFlags, CollectionConfig):
    """How to read the pictures, and any labels that they have."""

    data: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="DATA")]
    """A folder of pictures, or a table in which some rows have no label."""
    size: Annotated[int | None, tyro.conf.arg(name="pictures.size")] = None
    """The pictures' side in pixels. None is the default of `czsl fit`."""

    def collection_config(self) -> CollectionConfig:
        return CollectionConfig.parse({name: getattr(self, name) for name in CollectionConfig.model_fields})


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def pick(
    source: Annotated[CollectionFlags, tyro.conf.arg(name="")],
    *,
    out: Path,
    count: int = 50,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
) -> None:
    """Choose the next pictures to label: doubtful and varied ones, and a fifth at random.

    Args:
        out: A new CSV file, with a row for each picture and empty columns for its labels.
        count: The most pictures to choose.
        as_json: Print the rows as JSON.
    """
    from czsl_platform.workflows.picking import pick_pictures

    rows = pick_pictures(source.collection_config(), count, out)
    if as_json:
        print_json(rows)
        return
    random = sum(row[DRAWN_COLUMN] == RANDOM for row in rows)
    print_text(printable(f"Pictures to label: {len(rows):,}, in {out}. Drawn at random: {random:,}."))
    print_text(f"Fill in every row, and keep {DRAWN_COLUMN}: a fit's promise rests on the random ones.")


def label(
    source: Annotated[CollectionFlags, tyro.conf.arg(name="")],
    *,
    out: Path | None = None,
    batch: int = 20,
    port: int = 0,
    browser: bool = True,
) -> None:
    """Label pictures in a browser, until Ctrl-C. A model suggests the labels, and learns from each batch.

    Args:
        out: The table that keeps the labels. None is DATA-labels.csv, beside the data. An earlier one is continued.
        batch: The pictures in a batch.
        port: The port on 127.0.0.1. With 0, any free one.
        browser: Open the page in a browser.
    """
    from czsl_platform.labelling.server import listen, serve  # these import torch
    from czsl_platform.labelling.session import open_session

    if batch < 1:
        raise InputError("--batch must be at least 1")
    with listen(port) as listener, open_session(source.collection_config(), out, batch) as session:

        def show(address: str) -> None:
            print_text(f"Open {address}")
            print_text(f"Each label is saved at once in {session.file.path}. Ctrl-C stops the page.")
            if browser:
                webbrowser.open(address)

        with suppress(KeyboardInterrupt):
            serve(session, listener, show)
        if session.file.columns:
            print_text(f"\nTo fit a model: {shlex.join(['czsl', *session.fit_arguments()])}")


@tyro.conf.configure(tyro.conf.FlagCreatePairsOff)
def search(
    data: Annotated[str, tyro.conf.arg(metavar="DATA")],
    text: Annotated[str | None, tyro.conf.arg(metavar="TEXT")] = None,
    /,
    *,
    like: Path | None = None,
    count: int = 20,
    path_column: str | None = None,
    pictures_in: str | None = None,
    backbone: str | None = None,
    size: Annotated[int | None, tyro.conf.arg(name="pictures.size")] = None,
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False,
) -> None:
    """Find pictures by a text or by another picture. Each is encoded once, and a fit reads the same features.

    Args:
        data: A folder, an archive or a table of pictures.
        text: What to look for, such as 'red dress'.
        like: A picture to look for, in place of a text.
        count: The most pictures to list.
        path_column: The table's column of picture paths, if its header is not a usual one.
        pictures_in: The folder or archive that the table's paths start from, if that is not the table's own.
        backbone: As for `czsl fit`. None is its default.
        size: The pictures' side in pixels. None is the default of `czsl fit`.
        as_json: Print a list of each picture's path and score, the best first.
    """
    from czsl_platform.workflows.picking import search_pictures

    config = CollectionConfig.parse(
        {"data": data, "path_column": path_column, "pictures_in": pictures_in, "backbone": backbone, "size": size}
    )
    matches = search_pictures(config, text, like, count)
    if as_json:
        print_json(matches)
        return
    for match in matches:
        print(f"{match['score']:6.3f}  {printable(match['path'])}")
