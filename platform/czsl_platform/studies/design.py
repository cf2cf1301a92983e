"""Which trials a study has."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

from czsl_models.core.papers import Study
from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice
from czsl_models.errors import InputError
from czsl_platform.search.proposer import Params
from czsl_platform.search.space import parse_domain


@dataclass(frozen=True)
class Design:
    name: str
    rows: dict[str, Params]  # by label
    seeds: range

    def trials(self) -> dict[int, Params]:
        """Numbered seed by seed, so that further seeds leave the earlier numbers as they are."""
        return {
            number: row | {"seed": seed} for number, (seed, row) in enumerate(product(self.seeds, self.rows.values()))
        }

    def record(self) -> dict[str, Any]:
        rows = [{"label": label, "params": params} for label, params in self.rows.items()]
        return {"study": self.name, "rows": rows, "seeds": len(self.seeds)}

    def label_of(self, trial: int) -> str:
        return list(self.rows)[trial % len(self.rows)]

    def variants(self, settings: Settings) -> list[Settings]:
        variants = []
        for number, params in self.trials().items():
            try:
                variants.append(settings.replace(params))
            except InputError as error:
                raise InputError(f"the row {self.label_of(number)!r} cannot be trained. {error}") from None
        return variants


def cross(study: Study, texts: Iterable[str], settings: Settings) -> dict[str, Params]:
    """The study's rows, each with every combination of the values that `--vary` gives."""
    rows = {label: dict(changes) for label, changes in study.rows.items()}
    for text in texts:
        name, domain = parse_domain(text, settings, "--vary")
        if not isinstance(domain, Choice):
            raise InputError(f"--vary {text} must list its values, as in KEY=A,B,C")
        if name == "seed" or any(name in row for row in rows.values()):
            raise InputError(f"--vary {text}: the study already varies {name}")
        short = name.removeprefix("model.")
        rows = {
            f"{label}, {short} = {value}": row | {name: value} for label, row in rows.items() for value in domain.values
        }
    return rows
