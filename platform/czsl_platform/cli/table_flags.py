"""The flags by which a command reads a table of labels."""

from typing import Annotated, Any

import tyro
from pydantic import ValidationError

from czsl_models.config import Config
from czsl_models.data.config import TableConfig
from czsl_models.errors import InputError


class Flags(Config):
    """A config that tyro fills. A wrong value is reported under its flag."""

    def __init__(self, **flags: Any) -> None:
        try:
            super().__init__(**flags)
        except ValidationError as error:  # tyro would print pydantic's own report, which names no flag
            lines = []
            for fault in error.errors():
                message = fault["msg"].removeprefix("Value error, ")
                lines.append(f"--{str(fault['loc'][0]).replace('_', '-')}: {message}" if fault["loc"] else message)
            raise InputError("\n".join(lines)) from None


def _repeated(name: str, metavar: str) -> Any:
    return tyro.conf.arg(metavar=metavar, help=TableConfig.model_fields[name].description, help_behavior_hint="")


class TableFlags(TableConfig, Flags):
    """How to read the pictures and their labels."""

    label: Annotated[tuple[str, ...], tyro.conf.UseAppendAction, _repeated("label", "COLUMN")] = ()
    state_column: Annotated[tuple[str, ...], tyro.conf.UseAppendAction, _repeated("state_column", "COLUMN")] = ()
    unlabelled: Annotated[tuple[str, ...], tyro.conf.UseAppendAction, _repeated("unlabelled", "NAME,NAME")] = ()
    ordered: Annotated[tuple[str, ...], tyro.conf.UseAppendAction, _repeated("ordered", "COLUMN=LOW,...,HIGH")] = ()

    def table_config(self) -> TableConfig:
        return TableConfig(**{name: getattr(self, name) for name in TableConfig.model_fields})
