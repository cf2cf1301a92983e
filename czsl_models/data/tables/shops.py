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
        """The first cell under these headers that is not empty."""
        return next(filter(None, (self.cells.get(header_key(header), "") for header in headers)), "")

    def options(self, part: str) -> dict[str, str]:
        """The name or the value of each option, by its number."""
        matches = ((OPTION.fullmatch(key), cell) for key, cell in self.cells.items())
        return {match[1]: cell for match, cell in matches if match and match[2].startswith(part) and cell}


class _Mention(NamedTuple):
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
    mentions = list(_shopify(lines) if shop == "Shopify" else _woocommerce(lines))
    if not mentions:
        raise InputError(f"it is an export of {shop}, but no product in it has a picture.")
    columns = _plain_columns(shop, names)
    options = _option_columns(mentions, columns)
    pictures = _pictures(mentions, columns, options)

    labels = [header for header in options.values() if _tells_apart(header, pictures)]
    categories = [columns[key] for key in map(header_key, CATEGORIES[shop]) if key in columns]
    labels += [header for header in categories if _tells_apart(header, pictures)][:1]

    header = ["path", "group", *options.values(), *columns.values()]
    records = []
    for picture in pictures:
        cells = {role_of(name): picture.value(name) for name in header} | {role_of("path"): picture.path}
        records += [RawRow(picture.place, cells | {role_of("group"): product}) for product in picture.products]
    return RawTable(header, {}, records), labels


def _plain_columns(shop: str, headers: list[str]) -> dict[str, str]:
    """The headers of the columns that hold neither pictures nor options, by their keys."""
    of_pictures = set(map(header_key, SHOP_HEADERS[shop][0] + VARIANT_PICTURE))
    by_key = {header_key(header): header for header in headers}
    return {key: header for key, header in by_key.items() if key not in of_pictures and not OPTION.fullmatch(key)}


def _option_columns(mentions: list[_Mention], columns: dict[str, str]) -> dict[str, str]:
    """A header for each option, by the key of its name. It differs from those of the other columns."""
    options: dict[str, str] = {}
    for mention in mentions:
        for name in mention.options:
            key = header_key(name)
            is_taken = key in columns or key in ("path", "group")
            options.setdefault(key, f"{name} option" if is_taken else name)
    return options


def _pictures(mentions: list[_Mention], columns: dict[str, str], options: dict[str, str]) -> list[_Picture]:
    """Gather all that the rows say of each picture. Addresses that differ only in their query are one picture."""
    pictures: dict[str, _Picture] = {}
    for mention in mentions:
        picture = pictures.setdefault(mention.picture.partition("?")[0], _Picture(mention.place, mention.picture))
        if mention.product not in picture.products:
            picture.products.append(mention.product)
        for key, header in columns.items():
            cell = mention.cells.get(key)
            if cell:
                picture.values[header].add(_as_list(cell) if key in LISTS else cell)
        for name, value in mention.options.items():
            picture.values[options[header_key(name)]].add(value)
    return list(pictures.values())


def _shopify(lines: list[_Line]) -> Iterator[_Mention]:
    """Only a product's first row has its type and its options' names.

    A picture under `Image Src` belongs to the whole product, so it gets only the options that all variants share.
    """
    gallery, handle = SHOP_HEADERS["Shopify"]
    products = defaultdict(list)
    for line in lines:
        products[line.get(*handle) or line.place].append(line)
    for product, rows in products.items():
        first = rows[0]
        names = first.options("name")
        variants = [_named(names, row.options("value")) for row in rows]
        for row, options in zip(rows, variants, strict=True):
            for picture in read_paths(row.get(*VARIANT_PICTURE)):
                yield _Mention(row.place, picture, product, _inherited(row, first), options)
        offered = [options for options in variants if options]
        common = {
            name: value for name, value in variants[0].items() if all(other.get(name) == value for other in offered)
        }
        of_product = {key: cell for key, cell in first.cells.items() if not key.startswith("variant")}
        for row in rows:
            for picture in read_paths(row.get(*gallery)):
                yield _Mention(row.place, picture, product, of_product, common)


def _woocommerce(lines: list[_Line]) -> Iterator[_Mention]:
    """A variation names its parent by its SKU, or as `id:12`. An option that lists several values is no label."""
    parents = {name: line for line in lines for name in (f"id:{line.get('ID')}", line.get("SKU")) if name}
    for line in lines:
        parent = parents.get(line.get("Parent"), line)
        product = parent.get("Parent", "SKU", "ID") or parent.place
        options: dict[str, str] = {}
        for row in (parent, line):
            given = _named(row.options("name"), row.options("value"))
            options |= {name: value.replace("\\,", ",") for name, value in given.items() if not COMMA.search(value)}
        for picture in read_paths(line.get("Images")):
            yield _Mention(line.place, picture, product, _inherited(line, parent), options)


def _named(names: dict[str, str], values: dict[str, str]) -> dict[str, str]:
    """Shopify gives a product without options one whose value is `Default Title`."""
    return {names[number]: value for number, value in values.items() if number in names and value != "Default Title"}


def _inherited(line: _Line, parent: _Line) -> dict[str, str]:
    return {key: cell or parent.cells[key] for key, cell in line.cells.items()}


def _as_list(cell: str) -> str:
    """A shop's list as a cell of ours. A category such as `Clothing` is dropped beside `Clothing > Shirts`."""
    names = [name.strip().replace("\\,", ",") for name in COMMA.split(cell)]
    return as_cell(name for name in sorted(names) if not any(other.startswith(f"{name} >") for other in names))


def _tells_apart(column: str, pictures: Sequence[_Picture]) -> bool:
    """Whether most pictures that have the column have one value in it, and not all the same."""
    values = [picture.value(column) for picture in pictures if picture.values[column]]
    return 2 * values.count("") < len(values) and len(set(values) - {""}) > 1
