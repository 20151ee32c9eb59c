"""Serves the page as a user would, and drives it in headless Chromium."""

import math
import os
import re
import shutil
import struct
import subprocess
import unittest
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import ClassVar

from playwright.sync_api import BrowserType, ConsoleMessage, Page, sync_playwright

HERE = Path(__file__).parent
SCREENSHOTS = Path(os.environ.get("CARGO_TARGET_DIR", HERE / "../../target")) / "screenshots"
WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
PAGE_TIMEOUT_MS = 20 * 60 * 1000

Row = list[float]
# A row's output, and its gradient if the output is its own upstream gradient.
Loop = Callable[[Row], tuple[Row, Row]]


def single(value: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded


def suffix_sums(row: Row) -> Row:
    return list(accumulate(reversed(row)))[::-1]


def cumsum(row: Row) -> tuple[Row, Row]:
    sums = list(accumulate(row))
    return sums, suffix_sums(sums)


def linear_recurrence(row: Row) -> tuple[Row, Row]:
    states = list(accumulate(row, lambda state, x: x / 2 * state + x, initial=0.0))
    gradient, carried = [], 0.0
    for step in reversed(range(len(row))):
        carried += states[step + 1]
        gradient.append(carried * (1 + states[step] / 2))
        carried *= row[step] / 2
    return states[1:], gradient[::-1]


def indices(row: Row) -> list[int]:
    return [step * 3 % 7 for step in range(len(row))]


def added_at_indices(table: Row, values: Row) -> Row:
    table = table.copy()
    for index, value in zip(indices(values), values):
        table[index] += value
    return table


def gather(row: Row) -> tuple[Row, Row]:
    read = [row[index] for index in indices(row)]
    return read, added_at_indices([0.0] * len(row), read)


def index_add(row: Row) -> tuple[Row, Row]:
    sums = added_at_indices(row, row)
    return sums, [own + sums[index] for own, index in zip(sums, indices(row))]


def select(row: Row) -> tuple[Row, Row]:
    return row[-1:], [0.0] * (len(row) - 1) + row[-1:]


LOOPS: dict[str, Loop] = {
    "cumsum": cumsum,
    "associative_scan": cumsum,
    "linear_recurrence": linear_recurrence,
    "select": select,
    "gather": gather,
    "index_select": gather,
    "index_add": index_add,
}
FIXED_ORDER = ["cumsum", "select", "gather", "index_select", "index_add"]


class PageTest(unittest.TestCase):
    address: ClassVar[str]
    chromium: ClassVar[BrowserType]

    @classmethod
    def setUpClass(cls) -> None:
        server = cls.enterClassContext(subprocess.Popen([HERE / "serve", "0"], stdout=subprocess.PIPE, text=True))
        cls.addClassCleanup(server.terminate)
        assert server.stdout
        found = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in server.stdout)), None)
        assert found, "the page was not built"
        cls.address = found[0]
        cls.chromium = cls.enterClassContext(sync_playwright()).chromium

    def open(self, path: str, arguments: list[str]) -> Page:
        browser = self.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        self.addCleanup(browser.close)
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        # WebGPU reports a shader or a binding that it refuses as a warning.
        messages: list[ConsoleMessage] = []
        page.on("console", lambda message: messages.append(message))
        self.addCleanup(lambda: self.assertEqual([m.text for m in messages if "nvalid" in m.text or m.type == "error"], []))
        page.route("**/blank", lambda route: route.fulfill(content_type="text/html", body='<link rel="icon" href="data:,">'))
        page.goto(self.address + path)
        return page

    def open_backends(self) -> Page:
        page = self.open("blank", WEBGPU)
        page.evaluate("""async () => {
            const { default: init, Backend } = await import("./pkg/browser.js");
            await init();
            window.backends = { gpu: await Backend.gpu(), cpu: Backend.cpu() };
        }""")
        return page

    def run_page(self, arguments: list[str], screenshot: str) -> Page:
        """Checks what the page shows on any device."""
        page = self.open("", arguments)
        page.locator("#status", has_text=re.compile("^(Done|Failed)")).wait_for(timeout=PAGE_TIMEOUT_MS)
        page.screenshot(path=SCREENSHOTS / screenshot, full_page=True)
        self.assertEqual(page.inner_text("#status"), "Done.")
        steps, first, last = map(float, re.findall(r"\d+(?:\.\d+)?", page.inner_text("#training")))
        self.assertEqual(steps, 30)
        self.assertLess(last, 0.9 * first)
        self.assertEqual(page.locator("tbody tr").count(), 11)
        # An adapter may lack f16, and Burn has no recurrence.
        timed = 11 - page.locator("td", has_text="lacks this dtype").count()
        self.assertGreaterEqual(timed, 10)
        self.assertEqual([page.locator(bar).count() for bar in (".copy", ".ours", ".burn")], [timed, timed, timed - 1])
        self.assertNotRegex(page.inner_text("body"), "NaN|Infinity|undefined")
        return page

    def test_values_and_gradients_are_those_of_plain_loops(self) -> None:
        page = self.open_backends()
        # One tile; several, with a sort by rank; and lanes that are split, with a radix sort.
        for length in (20, 4500, 140_000):
            rows = [[single(math.sin(step * step + row)) for step in range(length)] for row in range(2)]
            page.evaluate("(text) => { window.values = new Float32Array(JSON.parse(text)); }", str(rows[0] + rows[1]))
            for name, loop in LOOPS.items():
                with self.subTest(name=name, length=length):
                    on_gpu, on_cpu = (
                        page.evaluate("([on, name]) => backends[on].evaluate(name, values)", [on, name])
                        for on in ("gpu", "cpu")
                    )
                    for part, by_row in enumerate(zip(*map(loop, rows))):
                        expected = by_row[0] + by_row[1]
                        for got in (on_gpu[part], on_cpu[part]):
                            error = max(abs(a - b) for a, b in zip(got, expected, strict=True))
                            self.assertLess(error, 1e-4 * max(map(abs, expected)))
                            self.assertTrue(all(map(math.isfinite, got)))
                    self.assertTrue(on_gpu == on_cpu or name not in FIXED_ORDER, "the bits differ")

    def test_indices_are_checked_without_blocking(self) -> None:
        page = self.open_backends()
        check = "([on, len]) => backends[on].checkIndices([0, -3, 2], len).then(() => 'fine', String)"
        for on in ("gpu", "cpu"):
            self.assertEqual(page.evaluate(check, [on, 3]), "fine")
            self.assertRegex(page.evaluate(check, [on, 2]), "index -3 .* 2")

    def test_the_page_runs_on_webgpu(self) -> None:
        page = self.run_page(WEBGPU, "webgpu.png")
        self.assertRegex(page.inner_text("#adapter"), "swiftshader.*WebGPU")
        self.assertRegex(page.inner_text("#checks"), "^22 of 22 operators agree")
        self.assertRegex(page.inner_text("#bits"), r"in (9|10) of the \1 ")

    def test_the_page_says_that_it_has_no_webgpu_and_runs_on_the_cpu(self) -> None:
        page = self.run_page(["--disable-gpu"], "cpu.png")
        self.assertIn("no WebGPU", page.inner_text("#notice"))
        self.assertEqual(page.inner_text("#bits"), "")


if __name__ == "__main__":
    unittest.main()
