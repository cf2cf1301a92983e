"""The pages' templates. Whatever goes into one is escaped."""

from pathlib import Path

import jinja2


def fill_template(name: str, **values: object) -> bytes:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return jinja.get_template(name).render(values).lstrip().encode(errors="backslashreplace")
