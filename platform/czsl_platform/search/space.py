"""From a model's search space and the user's changes to one that is known to work."""

import json
from collections.abc import Collection, Iterable, Iterator

from czsl_models.errors import InputError, suggest
from czsl_models.settings import Settings
from czsl_models.space import Choice, Range, SearchSpace, Value


def resolve_space(settings: Settings, base: SearchSpace, pinned: Collection[str], texts: Iterable[str]) -> SearchSpace:
    """`base` without the settings that the user has fixed, and with those that `--search` names."""
    space = {name: domain for name, domain in base.items() if name not in pinned}
    space |= dict(_parse(text, settings) for text in texts)
    return {name: _checked(name, domain, settings) for name, domain in space.items()}


def as_texts(space: SearchSpace) -> tuple[str, ...]:
    """The space as `--search` takes it."""
    return tuple(f"{name}={domain}" for name, domain in space.items())


def corner_settings(settings: Settings, space: SearchSpace) -> Iterator[Settings]:
    """The settings as given, and with each searched one in turn at each of its extremes."""
    yield settings
    for name, domain in space.items():
        yield from (settings.replace({name: value}) for value in domain.corners)


def _parse(text: str, settings: Settings) -> tuple[str, Choice | Range]:
    key, _, values = text.partition("=")
    name = key.strip().replace("-", "_")
    if not values:
        raise InputError(f"--search {text} must be KEY=A,B,C or KEY=LOW:HIGH or KEY=LOW:HIGH:log")
    if isinstance(settings.flat().get(name), str):
        return name, Choice(*values.split(","))
    if ":" not in values:
        return name, Choice(*map(_value, values.split(",")))
    bounds = values.removesuffix(":log")
    try:
        low, high = map(float, bounds.split(":"))
    except ValueError:
        raise InputError(f"--search {text}: a range is two numbers, LOW:HIGH or LOW:HIGH:log") from None
    return name, Range(low, high, log=bounds != values)


def _value(text: str) -> Value:
    try:
        value: Value = json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text
    return value


def _checked(name: str, domain: Choice | Range, settings: Settings) -> Choice | Range:
    """The domain with its values in the setting's own type, so that a range of a whole setting has whole ends."""
    known = [key for key in settings.flat() if key != "model.name"]
    if name not in known:
        raise InputError(f"there is no setting {name!r} to search. {suggest(name, known)}")
    try:
        values = [settings.replace({name: value}).flat()[name] for value in domain.corners]
    except InputError as error:
        raise InputError(f"the search over {name}={domain} reaches a wrong value. {error}") from None
    if isinstance(domain, Choice):
        return Choice(*dict.fromkeys(values))
    if isinstance(values[0], bool):
        raise InputError(f"{name} is not a number. Search it as {name}=true,false.")
    return Range(values[0], values[1], domain.log)
