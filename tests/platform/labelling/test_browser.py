"""The page in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from czsl_platform.labelling.label_file import LabelFile
from tests.platform.commands import CZSL, started

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
NO_OTHER_HOSTS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_OTHER_HOSTS).new_page()


def test_a_batch_that_is_labelled_by_keyboard_survives_a_kill(page, unlabelled, clip, tmp_path):
    command = [*CZSL, "label", "photos", "--names", "names.csv", "--backbone", clip, "--batch", 10, "--no-browser"]
    errors, wanted = [], {}
    page.on("pageerror", errors.append)

    def press(keys):
        for key in keys:
            page.keyboard.press(key)

    def shown(number):
        expect(page.locator("#position")).to_have_text(f"Batch 1 · picture {number} of 10")
        return page.locator("#file-name").inner_text()

    def keys_for(colours, sizes, marks):
        """The colour is typed, and the others are chosen by their numbers."""
        size_key = str(("small", "medium", "large").index(sizes[0]) + 1)
        mark_keys = [str(("hole", "scratch", "stain").index(mark) + 1) for mark in marks]
        return [*colours[0][:3], "Enter", size_key, "0", *mark_keys, "Enter"]

    with started(*command, cwd=tmp_path) as server:
        page.goto(server.stdout.readline().split()[-1])
        skipped = shown(1)
        press(["ArrowRight"])
        name = shown(2)
        press(["1", "1", "1", "0", "Enter", "Control+z", "+", *MARKUP, "Enter", "?", "0", "Enter"])
        wanted[name] = [[MARKUP], None, []]
        confirmed_a_suggestion = False
        for number in range(3, 11):
            name = shown(number)
            chosen = [
                column.locator("[aria-selected=true] bdi").all_inner_texts() for column in page.locator(".column").all()
            ]
            assert any(chosen) != ("at random" in page.locator("#note").inner_text())
            if any(chosen) and not confirmed_a_suggestion:
                wanted[name] = [[text for text in texts if text != "None of these"] for texts in chosen]
                confirmed_a_suggestion = True
                press(["Enter"])
            else:
                wanted[name] = unlabelled.truth[name]
                press(keys_for(*wanted[name]))
        expect(page.locator("#position")).to_contain_text("Batch 2")
        assert page.locator("#stage img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 16

        server.kill()
        server.wait()
        press(["1", "1", "0", "Enter"])
        expect(page.locator("#alert")).to_contain_text("Not saved")
        expect(page.locator("#saved")).to_contain_text("9 of 60")

    with started(*command, cwd=tmp_path) as server:
        page.goto(server.stdout.readline().split()[-1])
        assert shown(1) not in {skipped, *wanted}
        expect(page.locator("#saved")).to_contain_text("9 of 60")
        expect(page.locator(".option bdi", has_text=MARKUP)).to_be_visible()
        server.terminate()
        assert "czsl fit photos-labels.csv --names photos-labels.names.csv" in server.communicate()[0]

    with LabelFile.open(Path("photos-labels.csv")) as file:
        stored = {f"photos/{path.name}": entry for path, entry in file.entries.items()}
    assert stored.pop(skipped).status == "skipped"
    labels = {
        name: [None if names is None else list(names) for names in entry.labels] for name, entry in stored.items()
    }
    assert labels == wanted
    assert not errors
