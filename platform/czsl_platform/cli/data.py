"""`czsl data`: check, audit, split or fetch a data set."""

from pathlib import Path
from typing import Annotated, Any

import tyro
from pydantic import Field, ValidationError

from czsl_models.config import Config
from czsl_models.data.config import DataConfig, ShareConfig, SourceConfig, SourceName
from czsl_models.errors import InputError, check_is_new
from czsl_platform.cli.output import out, parse_words, print_json

# The data layer is imported inside the commands, so that help comes at once.

Source = Annotated[SourceName, tyro.conf.Positional, tyro.conf.arg(metavar="DATA")]


class Reading(ShareConfig, SourceConfig):
    """The flags of a command that reads a data set."""

    data: Source
    """A table, a folder, an archive, a fetched benchmark, or demo."""

    def __init__(self, **flags: Any) -> None:
        try:
            super().__init__(**flags)
        except ValidationError as error:  # tyro would print pydantic's own report, which names no flag
            faults = (f"--{str(fault['loc'][0]).replace('_', '-')}: {fault['msg']}" for fault in error.errors())
            raise InputError("\n".join(faults)) from None


class Check(Reading):
    """Count a data set's pictures and pairs, and list all that is wrong with it."""

    split_seed: int = Field(default=0, ge=0)
    """The seed of the split that is made when the data has none."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as JSON."""

    def run(self) -> None:
        from czsl_models.data.load import examine
        from czsl_platform.cli.data_tables import print_counts, print_pairs, summary

        examination = examine(DataConfig(**self.model_dump(exclude={"as_json"})))
        if self.as_json:
            print_json(summary(examination))
        elif any(examination.dataset.splits.values()):
            print_counts(examination)
            print_pairs(examination.dataset)
        examination.accept(faults_shown=None)


class Split(Reading):
    """Make a new split with unseen pairs, in place of any that the data has, and write it as a table."""

    out: Annotated[Path, tyro.conf.arg(metavar="CSV")]
    """The table to write. It must not exist."""
    keep: Annotated[Path | None, tyro.conf.arg(metavar="CSV")] = None
    """An earlier split. Its pictures and pairs stay where they are, and only the new ones are placed."""
    seed: int = Field(default=0, ge=0)
    """The same seed and data give the same split."""

    def run(self) -> None:
        from czsl_models.data.load import write_new_split
        from czsl_platform.cli.data_tables import print_counts

        config = DataConfig(**self.model_dump(exclude={"out", "keep", "seed"}), split_seed=self.seed)
        print_counts(write_new_split(config, self.out, self.keep))
        out.print(f"Wrote {str(self.out)!r}. Give it to --data.", soft_wrap=True)


class Audit(Reading):
    """List likely wrong labels, and near copies that lie in different groups or splits. No file of yours is changed."""

    backbone: str | None = None
    """Whose features judge the labels. None is the default of `czsl fit`."""
    size: Annotated[Annotated[int, Field(ge=1, le=2048)] | None, tyro.conf.arg(name="pictures.size")] = None
    """Side in pixels. None is 144 on a CPU, and the backbone's own on a GPU."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="HTML")] = None
    """A new file for the page of thumbnails. None is runs/audit-DATA.html."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as JSON."""

    def run(self) -> None:
        if self.out and self.out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--out {self.out} must end in .html")
        if self.out:
            check_is_new(self.out)

        from czsl_platform.cli.audit import print_audit
        from czsl_platform.report.templates import write_audit
        from czsl_platform.workflows.audit import audit

        found = audit(DataConfig(**self.model_dump(include=set(DataConfig.model_fields))), self.backbone, self.size)
        page = write_audit(found, self.out)
        if self.as_json:
            print_json(found.model_dump() | {"page": str(page)})
        else:
            print_audit(found, page)


class Get(Config):
    """Download, unpack and verify a benchmark, so that --data NAME finds it."""

    name: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="NAME")]
    """mit-states, ut-zappos or cgqa."""
    sources: Annotated[
        tuple[str, ...], tyro.conf.UseAppendAction, tyro.conf.arg(name="from", metavar="FILE_OR_URL")
    ] = ()
    """An archive to use in place of the published addresses. Give it once for each archive."""

    def run(self) -> None:
        from czsl_models.data.benchmarks.fetch import fetch

        root = fetch(self.name, self.sources)
        out.print(f"{self.name} has the published counts, and lies in {root}. Use --data {self.name}.", soft_wrap=True)


def main(argv: list[str]) -> None:
    commands = Check | Audit | Split | Get
    command: Check | Audit | Split | Get = parse_words(
        commands, argv, prog="czsl data", config=[tyro.conf.FlagCreatePairsOff]
    )
    command.run()
