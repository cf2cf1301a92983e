import re

import pytest

from tests.models.data.helpers import names_of, picture_bytes, table_of, write

SHOPIFY = """\
Handle,Title,Vendor,Type,Tags,Option1 Name,Option1 Value,Option2 Name,Option2 Value,Image Src,Variant Image
tee,"Tee
soft, light, warm",Acme,shirt,"sale, new",Color,red,Size,S,@1,@0
tee,,,,,,red,,M,@0,@0
tee,,,,,,blue,,S,@2,@1
tee,,,,,,blue,,M,,@1
cap,Cap,Zed,hat,sale,Size,S,color,blue,@3,
cap,,,,,,M,,blue,,
mug,Mug,Zed,cup,new,Title,Default Title,,,@4,
"""
NEW_HEADERS = {"Handle": "URL handle", "Image Src": "Product image URL", "Variant Image": "Variant image URL"}
WOOCOMMERCE = """\
ID,Type,SKU,Categories,Images,Parent,Attribute 1 name,Attribute 1 value(s),Attribute 2 name,Attribute 2 value(s)
1,variable,,"Tops, Tops > shirt","@0, @2",,Size,"S, M",Color,"red, blue"
2,variation,,,@0,id:1,Size,,Color,red
3,"variation, virtual",,,@1,id:1,Color,blue,Size,
4,variable,CAP,"hat\\, cap",,,Color,blue,Size,"S, M"
5,variation,CAP-S,,@3,CAP,Size,S,,
6,variation,CAP-M,,@3,CAP,Size,M,,
7,simple,MUG,cup,@4,,Color,"red, blue",,
"""
COLOURS = [["red"], ["blue"], None, ["blue"], None]


@pytest.fixture
def read(tmp_path):
    """The labels of the pictures 0 to 4, and their groups."""

    def labels(export, **flags):
        for number in range(5):
            write(tmp_path / f"images/{number}.ppm", picture_bytes(number))
        text = re.sub(r"@(\d)", r"https://shop.invalid/files/\1.ppm?v=7", export)
        table = table_of(write(tmp_path / "products.csv", text.encode()), **flags)
        table = table.take(sorted(range(len(table)), key=table.pictures.paths.__getitem__))
        return {column.header: names_of(column) for column in table.columns}, table.pictures.groups

    return labels


@pytest.mark.parametrize("headers", [{}, NEW_HEADERS])
def test_shopifys_pictures_get_their_variants_option_and_their_products_type(read, headers):
    export = SHOPIFY
    for old, new in headers.items():
        export = export.replace(old, new)
    labels, groups = read(export)
    assert labels == {"Color": COLOURS, "Type": [["shirt"]] * 3 + [["hat"], ["cup"]]}
    assert groups == ("tee", "tee", "tee", "cap", "mug")


def test_flags_name_a_shops_other_columns(read):
    labels, _ = read(SHOPIFY, label=["Tags", "vendor"], path_column="Image Src")
    assert labels == {"Tags": [["new", "sale"]] * 3 + [["sale"], ["new"]], "Vendor": [["Acme"]] * 3 + [["Zed"]] * 2}


def test_woocommerces_variations_get_their_parents_category_but_not_its_list_of_options(read):
    labels, groups = read(WOOCOMMERCE)
    assert labels == {"Color": COLOURS, "Categories": [["Tops > shirt"]] * 3 + [["hat, cap"], ["cup"]]}
    assert groups == ("1", "1", "1", "CAP", "MUG")
