"""Shopify's and WooCommerce's exports of products, as a table with a row for each picture.

Both list a product and its variants in several rows, and name an option such as `Color` in one cell and give its value
in another. Here each option becomes a column, and each product a group.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from czsl_models.data.tables.cells import as_cell, read_paths
from czsl_models.data.tables.columns import SHOP_HEADERS, VARIANT_PICTURE, header_key, role_of
from czsl_models.data.tables.raw_table import RawRow, RawTable
from czsl_models.errors import InputError

OPTION = re.compile(r"(?:option|attribute)(\d+)(.*)")  # a header's key
COMMA = re.compile(r"(?<!\\),")  # WooCommerce puts a backslash before a comma that is part of a name
CATEGORIES = {"Shopify": ("Type", "Product Category"), "WooCommerce": ("Categories",)}  # by preference
LISTS = ("categories", "tags", "brands")  # the keys of columns whose cells are lists


class _Line(NamedTuple):
    """A row of an export."""

    place: str
    cells: dict[str, str]  # by the key of the header

    def get(self, *headers: str) -> str:
        return next(filter(None, (self.cells.get(header_key(header), "") for header in headers)), "")

    def options(self, part: str) -> dict[str, str]:
        """The name or the value of each option, by its number."""
        matches = ((OPTION.fullmatch(key), cell) for key, cell in self.cells.items())
        return {match[1]: cell for match, cell in matches if match and match[2].startswith(part) and cell}


class _Shown(NamedTuple):
    """What a row says of a picture."""

    place: str
    picture: str
    product: str
    cells: dict[str, str]  # by the key of the header
    options: dict[str, str]  # by name


@dataclass
class _Picture:
    place: str
    path: str
    products: list[str] = field(default_factory=list)
    values: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # that its rows give each column

    def value(self, column: str) -> str:
        """Empty if its rows give several, as when all sizes of a shirt share one picture."""
        values = self.values[column]
        return min(values) if len(values) == 1 else ""


def read_shop(shop: str, export: RawTable) -> tuple[RawTable, list[str]]:
    """The table, and the headers of its labels: the options that tell its pictures apart, and last the category."""
    names = [name for name in export.header if name]
    lines = [
        _Line(place, {header_key(name): cells[role_of(name)] for name in names}) for place, cells in export.records
    ]
    shown = list(_shopify(lines) if shop == "Shopify" else _woocommerce(lines))
    of_pictures = set(map(header_key, SHOP_HEADERS[shop][0] + VARIANT_PICTURE))
    columns = {header_key(name): name for name in names if not OPTION.fullmatch(header_key(name))}
    columns = {key: name for key, name in columns.items() if key not in of_pictures}
    options: dict[str, str] = {}  # the header of each, by its key
    pictures: dict[str, _Picture] = {}
    for row in shown:
        picture = pictures.setdefault(row.picture.partition("?")[0], _Picture(row.place, row.picture))
        if row.product not in picture.products:
            picture.products.append(row.product)
        for key in filter(row.cells.get, columns):
            picture.values[columns[key]].add(_as_list(row.cells[key]) if key in LISTS else row.cells[key])
        for name, value in row.options.items():
            key = header_key(name)
            options.setdefault(key, f"{name} option" if key in (*columns, "path", "group") else name)
            picture.values[options[key]].add(value)
    listed = list(pictures.values())
    if not listed:
        raise InputError(f"it is an export of {shop}, but no product in it has a picture.")
    labels = [header for header in options.values() if _tells_apart(header, listed)]
    categories = [columns[key] for key in map(header_key, CATEGORIES[shop]) if key in columns]
    labels += [header for header in categories if _tells_apart(header, listed)][:1]
    header = ["path", "group", *options.values(), *columns.values()]
    records = []
    for picture in listed:
        cells = {role_of(name): picture.value(name) for name in header} | {role_of("path"): picture.path}
        records += [RawRow(picture.place, cells | {role_of("group"): product}) for product in picture.products]
    return RawTable(header, {}, records), labels


def _shopify(lines: list[_Line]) -> Iterator[_Shown]:
    """Only a product's first row has its type and its options' names. `Image Src` is not its row's variant."""
    gallery, handle = SHOP_HEADERS["Shopify"]
    products = defaultdict(list)
    for line in lines:
        products[line.get(*handle) or line.place].append(line)
    for product, rows in products.items():
        first, names = rows[0], rows[0].options("name")
        variants = [_named(names, row.options("value")) for row in rows]
        for row, options in zip(rows, variants, strict=True):
            for picture in read_paths(row.get(*VARIANT_PICTURE)):
                yield _Shown(row.place, picture, product, _inherited(row, first), options)
        offered = [options for options in variants if options]
        common = {
            name: value for name, value in variants[0].items() if all(other.get(name) == value for other in offered)
        }
        of_product = {key: cell for key, cell in first.cells.items() if not key.startswith("variant")}
        for row in rows:
            for picture in read_paths(row.get(*gallery)):
                yield _Shown(row.place, picture, product, of_product, common)


def _woocommerce(lines: list[_Line]) -> Iterator[_Shown]:
    """A variation names its parent by its SKU, or as `id:12`. A list of an option's values labels nothing."""
    parents = {name: line for line in lines for name in (f"id:{line.get('ID')}", line.get("SKU")) if name}
    for line in lines:
        parent = parents.get(line.get("Parent"), line)
        product = parent.get("Parent", "SKU", "ID") or parent.place
        options: dict[str, str] = {}
        for row in (parent, line):
            given = _named(row.options("name"), row.options("value"))
            options |= {name: value.replace("\\,", ",") for name, value in given.items() if not COMMA.search(value)}
        for picture in read_paths(line.get("Images")):
            yield _Shown(line.place, picture, product, _inherited(line, parent), options)


def _named(names: dict[str, str], values: dict[str, str]) -> dict[str, str]:
    """Shopify gives a product without options one whose value is `Default Title`."""
    return {names[number]: value for number, value in values.items() if number in names and value != "Default Title"}


def _inherited(line: _Line, parent: _Line) -> dict[str, str]:
    return {key: cell or parent.cells[key] for key, cell in line.cells.items()}


def _as_list(cell: str) -> str:
    """`Clothing` adds nothing beside `Clothing > Shirts`."""
    names = [name.strip().replace("\\,", ",") for name in COMMA.split(cell)]
    return as_cell(name for name in sorted(names) if not any(other.startswith(f"{name} >") for other in names))


def _tells_apart(column: str, pictures: Sequence[_Picture]) -> bool:
    """Whether most pictures that have the column have one value in it, and not all the same."""
    values = [picture.value(column) for picture in pictures if picture.values[column]]
    return 2 * values.count("") < len(values) and len(set(values) - {""}) > 1
