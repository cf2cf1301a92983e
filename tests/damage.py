"""What happens to stored files."""

import re


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-200] + bytes(200))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def change_a_digit(path):
    """The file is still good JSON."""
    text, count = re.subn(r"( -?\d+\.)(\d)", lambda found: f"{found[1]}{9 - int(found[2])}", path.read_text(), count=1)
    assert count
    path.write_text(text)


def delete(path):
    path.unlink()
