"""Search spaces, described without a search library."""

import math
from dataclasses import dataclass

from czsl_models.errors import InputError

Value = bool | int | float | str | None


@dataclass(frozen=True, init=False)
class Choice:
    """A setting that a search takes from a list, as in `Choice(8, 16, 32)`.

    Args:
        values: One or more numbers, strings, booleans or None.

    Raises:
        InputError: There is no value.
    """

    values: tuple[Value, ...]

    def __init__(self, *values: Value) -> None:
        if not values:
            raise InputError("a Choice needs at least one value")
        object.__setattr__(self, "values", values)

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return ",".join(map(str, self.values))

    @property
    def corners(self) -> tuple[Value, ...]:
        """The values to check before a search starts."""
        return self.values


@dataclass(frozen=True)
class Range:
    """A setting that a search takes from a range of numbers, as in `Range(1e-4, 1e-2, log=True)`.

    A setting whose values are whole numbers gets whole ones.

    Args:
        low: The smallest value.
        high: The largest value.
        log: Whether to search on a logarithmic scale.

    Raises:
        InputError: `low` is not below `high`, or is not above 0 on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (0 if self.log else -math.inf) < self.low < self.high < math.inf:
            raise InputError(f"the range {self} must rise from low to high, and lie above 0 if it is on a log scale")

    def __contains__(self, value: Value) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low}:{self.high}{':log' if self.log else ''}"

    @property
    def corners(self) -> tuple[Value, ...]:
        return self.low, self.high


SearchSpace = dict[str, Choice | Range]  # by dotted name, such as "model.rank"
