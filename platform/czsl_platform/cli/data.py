"""`czsl data`: check, audit, split or fetch a data set."""

from pathlib import Path
from typing import Annotated

import tyro
from pydantic import Field

from czsl_models.config import Config
from czsl_models.data.config import ShareConfig, SourceName, SplitConfig
from czsl_models.errors import InputError, check_is_new
from czsl_platform.cli.output import print_json, print_text
from czsl_platform.cli.table_flags import TableFlags
from czsl_platform.cli.words import parse_words

# The data layer is imported inside the commands, so that help comes at once.

Source = Annotated[SourceName, tyro.conf.Positional, tyro.conf.arg(metavar="DATA")]


class Check(SplitConfig, TableFlags):
    """Count a data set's pictures and labels, say what it can be used for, and list all that is wrong with it."""

    data: Source
    """A table, a folder, an archive, a fetched benchmark, or demo."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as JSON."""

    def run(self) -> None:
        from czsl_models.data.load import survey
        from czsl_platform.cli.data_tables import print_survey, summary

        result = survey(self.table_config(), self)
        if self.as_json:
            print_json(summary(result))
        elif len(result.table):
            print_survey(result)
        result.report()


class MakeSplit(ShareConfig, TableFlags):
    """Make a new split with unseen pairs, in place of any that the data has, and write it as a table."""

    data: Source
    """A table, a folder, an archive, a fetched benchmark, or demo."""
    out: Annotated[Path, tyro.conf.arg(metavar="CSV")]
    """The table to write. It must not exist."""
    keep: Annotated[Path | None, tyro.conf.arg(metavar="CSV")] = None
    """An earlier split. Its pictures and pairs stay where they are, and only the new ones are placed."""
    seed: int = Field(default=0, ge=0)
    """The same seed and data give the same split."""

    def run(self) -> None:
        from czsl_models.data.load import write_new_split
        from czsl_platform.cli.data_tables import print_counts

        splitting = SplitConfig(unseen_share=self.unseen_share, seen_share=self.seen_share, split_seed=self.seed)
        print_counts(write_new_split(self.table_config(), splitting, self.out, self.keep))
        print_text(f"Wrote {str(self.out)!r}. Give it to --data.")


class Audit(ShareConfig, TableFlags):
    """List likely wrong labels, and near copies that lie in different groups or splits. No file of yours is changed."""

    data: Source
    """A table, a folder, an archive, a fetched benchmark, or demo."""
    backbone: str | None = None
    """Whose features judge the labels. None is the default of `czsl fit`."""
    size: Annotated[Annotated[int, Field(ge=1, le=2048)] | None, tyro.conf.arg(name="pictures.size")] = None
    """Side in pixels. None is the default of `czsl fit`."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="HTML")] = None
    """A new file for the page of thumbnails. None is runs/audit-DATA.html."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as JSON."""

    def run(self) -> None:
        if self.out and self.out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--out {self.out} must end in .html")
        if self.out:
            check_is_new(self.out)

        from czsl_platform.cli.data_tables import print_audit
        from czsl_platform.report.html_pages import write_audit
        from czsl_platform.workflows.audit import audit

        result = audit(self.table_config(), self.backbone, self.size)
        page = write_audit(result, self.out)
        if self.as_json:
            print_json(result.model_dump() | {"page": str(page)})
        else:
            print_audit(result, page)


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
        print_text(f"{self.name} has the published counts, and lies in {root}. Use --data {self.name}.")


def main(argv: list[str]) -> None:
    commands = Check | Audit | Annotated[MakeSplit, tyro.conf.subcommand("split")] | Get
    command: Check | Audit | MakeSplit | Get = parse_words(
        commands, argv, prog="czsl data", config=[tyro.conf.FlagCreatePairsOff]
    )
    command.run()
