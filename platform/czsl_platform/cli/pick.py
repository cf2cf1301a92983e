"""`czsl pick`."""

from pathlib import Path
from typing import Annotated

import tyro

from czsl_models.data.config import CollectionConfig
from czsl_models.data.findings import printable
from czsl_models.data.label_table import RANDOM
from czsl_models.data.tables.writing import DRAWN_COLUMN
from czsl_platform.cli.output import out as console
from czsl_platform.cli.output import print_json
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
    console.print(
        printable(f"Pictures to label: {len(rows):,}, in {out}. Drawn at random: {random:,}."), soft_wrap=True
    )
    console.print(
        f"Fill in every row, and keep {DRAWN_COLUMN}: a fit's promise rests on the random ones.", soft_wrap=True
    )
