"""Reading and checking the settings that `--search` and `--vary` name."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations, product, starmap

from czsl_models.core.papers import Study
from czsl_models.core.settings import Settings
from czsl_models.core.space import Choice, Range, SearchSpace, Value
from czsl_models.errors import InputError, suggest
from czsl_platform.runs.records import Params


def resolve_space(settings: Settings, base: SearchSpace, pinned: Collection[str], texts: Iterable[str]) -> SearchSpace:
    """The space that a sweep searches, checked against the settings.

    Args:
        settings: The run's settings, which give each searched one its type.
        base: The default space.
        pinned: The names of the settings that the user has fixed. They are left out of `base`.
        texts: The values of `--search`. They add to `base`, or replace its domains.
    """
    space = {name: _checked(name, domain, settings) for name, domain in base.items() if name not in pinned}
    space |= dict(parse_domain(text, settings, "--search") for text in texts)
    list(corner_settings(settings, space))  # which refuses values that cannot go together
    return space


def as_texts(space: SearchSpace, settings: Settings) -> tuple[str, ...]:
    """The space as `--search` takes it. Values that would not read back from KEY=A,B,C are written as a JSON list."""

    def as_text(name: str, domain: Choice | Range) -> str:
        plain = f"{name}={domain}"
        with suppress(InputError):
            if parse_domain(plain, settings, "--search")[1] == domain:
                return plain
        return exact_text(name, domain)

    return tuple(starmap(as_text, space.items()))


def exact_text(name: str, domain: object) -> str:
    """A `Range`, a `Choice`, a list of values, or what follows KEY= in a flag, as a text that `parse_domain` reads."""
    if isinstance(domain, Range | str):
        return f"{name}={domain}"
    try:
        values = domain.values if isinstance(domain, Choice) else domain
        if isinstance(values, Iterable) and not isinstance(values, Mapping):
            plain = [value.item() if hasattr(value, "item") else value for value in values]  # NumPy's numbers too
            return f"{name}={json.dumps(plain, ensure_ascii=False)}"
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be varied over a Range, or a Choice or list of plain values, not {domain!r}")


def first_params(settings: Settings, space: SearchSpace) -> dict[str, Value]:
    """The configured value of each searched setting, if it lies within the space."""
    given = settings.flat()
    return {name: given[name] for name, domain in space.items() if given[name] in domain}


def starting_point(settings: Settings, space: SearchSpace) -> dict[str, Value]:
    """A value for every searched setting: the configured one, or else the first in its domain."""
    return {name: domain.corners[0] for name, domain in space.items()} | first_params(settings, space)


def corner_settings(settings: Settings, space: SearchSpace) -> Iterator[Settings]:
    """The settings with every two searched ones at their extremes, since two values may be wrong only together."""
    base = starting_point(settings, space)
    for names in combinations(space, min(2, len(space))):
        for values in product(*(space[name].corners for name in names)):
            corner = dict(zip(names, values, strict=True))
            try:
                yield settings.replace(base | corner)
            except InputError as error:
                where = " with ".join(f"{name}={value}" for name, value in corner.items())
                raise InputError(f"the search can reach {where}; narrow it with --search. {error}") from None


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


def name_of(text: str) -> str:
    """The setting that a text of `--search` is about."""
    return text.partition("=")[0].strip().replace("-", "_")


def parse_domain(text: str, settings: Settings, flag: str) -> tuple[str, Choice | Range]:
    name = name_of(text)
    return name, _checked(name, _parse(text, settings, flag), settings)


def _parse(text: str, settings: Settings, flag: str) -> Choice | Range:
    values = text.partition("=")[2]
    if not values:
        raise InputError(f"{flag} {text} must be KEY=A,B,C or KEY=LOW:HIGH or KEY=LOW:HIGH:log")
    with suppress(ValueError):
        listed = json.loads(values)
        if isinstance(listed, list):
            return Choice(*listed)
    if isinstance(settings.flat().get(name_of(text)), str):
        return Choice(*values.split(","))
    if ":" not in values:
        return Choice(*map(_value, values.split(",")))
    bounds = values.removesuffix(":log")
    try:
        low, high = map(float, bounds.split(":"))
    except ValueError:
        raise InputError(f"{flag} {text}: a range is two numbers, LOW:HIGH or LOW:HIGH:log") from None
    return Range(low, high, log=bounds != values)


def _value(text: str) -> Value:
    try:
        value: Value = json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text
    return value


def _checked(name: str, domain: Choice | Range, settings: Settings) -> Choice | Range:
    """The domain with its values in the setting's own type, so that the range of an integer has integer bounds."""
    known = [key for key in settings.flat() if key != "model.name"]
    if name not in known:
        raise InputError(f"there is no setting {name!r} that trials can vary. {suggest(name, known)}")
    try:
        values = [settings.replace({name: value}).flat()[name] for value in domain.corners]
    except InputError as error:
        raise InputError(f"{name}={domain} reaches a wrong value. {error}") from None
    if isinstance(domain, Choice):
        return Choice(*dict.fromkeys(values))
    if isinstance(values[0], bool):
        raise InputError(f"{name} is not a number. Search it as {name}=true,false.")
    return Range(values[0], values[1], domain.log)
