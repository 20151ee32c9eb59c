"""Serves the page as a user would, and drives it in headless Chromium."""

import json
import math
import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path
from typing import ClassVar

from playwright.sync_api import BrowserType, ConsoleMessage, Page, sync_playwright

from loops import FIXED_ORDER, LOOPS, single

HERE = Path(__file__).parent
SCREENSHOTS = Path(os.environ.get("CARGO_TARGET_DIR", HERE / "../../target")) / "screenshots"
WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
PAGE_TIMEOUT_MS = 20 * 60 * 1000
CHECKS, WORKLOADS = 31, 15
SLOW_LINK = """
const fetchAtOnce = fetch;
self.fetch = async (address) => {
  const response = await fetchAtOnce(address);
  const pause = (chunk, output) => new Promise((resume) => setTimeout(resume, 30)).then(() => output.enqueue(chunk));
  return new Response(response.body.pipeThrough(new TransformStream({ transform: pause })), response);
};
"""
ODD_NAME = "<img src=x> ``[link](x) | *GPU*\n# heading"
ODD_ADAPTER = f"""
Object.defineProperty(GPUAdapterInfo.prototype, "vendor", {{ get: () => {json.dumps(ODD_NAME)} }});
"""
NO_DEVICE = 'GPUAdapter.prototype.requestDevice = () => Promise.reject(new DOMException("no device today"));'
# The GPU is asked first. One of its maxima is a little off, it has a position too many, and its training throws.
# A cheap operator stands in for the others.
FAULTY_GPU = """
import { Backend } from "./pkg/browser.js";
const { evaluate } = Backend.prototype;
let calls = 0;
Backend.prototype.evaluate = async function (name, values) {
  const results = await evaluate.call(this, name === "cummax_with_indices" ? name : "select", values);
  if (calls++ % 2 === 0 && name === "cummax_with_indices") results.values[4000] += 0.01;
  if (calls % 2 === 1 && name === "topk") results.positions.push(1);
  return results;
};
if (self.name === "gpu") Backend.prototype.train = () => Promise.reject(new Error("the device was lost"));
"""
# These skip what comes before the timing.
QUICK_START = """
import { Backend } from "./pkg/browser.js";
Backend.prototype.evaluate = async () => ({ values: [], positions: [], gradient: [] });
Backend.prototype.train = async (steps, onLoss) => [1, LAST_LOSS].forEach((loss) => onLoss(loss));
"""
NAN_LOSS = QUICK_START.replace("LAST_LOSS", "NaN") + "Backend.prototype.report = async () => {};"
LOST_WHILE_TIMED = QUICK_START.replace("LAST_LOSS", "0.5") + """
const [{ requestDevice }, { report }] = [GPUAdapter.prototype, Backend.prototype];
let device;
GPUAdapter.prototype.requestDevice = async function (options) {
  return (device = await requestDevice.call(this, options));
};
Backend.prototype.report = function (onReport) {
  return report.call(this, (rows) => [onReport(rows), device?.destroy()]);
};
"""
STALLED_LINK = "self.fetch = async () => new Response(new ReadableStream());"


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

    def open(self, path: str, arguments: list[str], prelude: str = "") -> Page:
        """The worker runs the `prelude` first."""
        browser = self.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        self.addCleanup(browser.close)
        page = browser.new_page(viewport={"width": 1100, "height": 800}, permissions=["clipboard-read", "clipboard-write"])
        page.set_default_timeout(PAGE_TIMEOUT_MS)
        # WebGPU reports a shader or a binding that it refuses as a warning.
        messages: list[ConsoleMessage] = []
        page.on("console", lambda message: messages.append(message))
        if prelude:
            worker = prelude + (HERE / "page/worker.js").read_text()
            page.route("**/worker.js", lambda route: route.fulfill(content_type="text/javascript", body=worker))
        else:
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

    def wait_for_status(self, page: Page, pattern: str) -> None:
        """Fails at once if the run ends in another way."""
        page.locator("#status", has_text=re.compile(f"{pattern}|^Done|^Stopped")).wait_for()
        self.assertRegex(page.inner_text("#status"), pattern, page.inner_text("body"))

    def copy(self, page: Page) -> str:
        page.get_by_role("button", name="Copy").click()
        page.locator("#copied", has_text="Copied").wait_for()
        return str(page.evaluate("navigator.clipboard.readText()"))

    def run_page(self, arguments: list[str], screenshot: str) -> Page:
        """Checks what the page shows on any device."""
        page = self.open("", arguments)
        self.wait_for_status(page, "^Done")
        page.screenshot(path=SCREENSHOTS / f"{screenshot}.png", full_page=True)
        steps, first, last = map(float, re.findall(r"\d+(?:\.\d+)?", page.inner_text("#training")))
        self.assertEqual(steps, 30)
        self.assertLess(last, 0.9 * first)
        self.assertNotRegex(page.inner_text("body"), "NaN|Infinity|undefined|FAILED|DIFFER|, 0 ms")
        self.check_speeds(page)

        markdown = self.copy(page)
        (SCREENSHOTS / f"{screenshot}.md").write_text(markdown)
        self.assertRegex(markdown, r"^### burn-scan \d+\.\d+\.\d+ ")
        for part in ("#verdict", "#notice", "#checks", "#training"):
            self.assertIn(page.inner_text(part), markdown)
        self.assertEqual(len(re.findall(r"^\|", markdown, re.MULTILINE)), 2 + WORKLOADS)

        page.set_viewport_size({"width": 320, "height": 640})
        page.screenshot(path=SCREENSHOTS / f"{screenshot}-phone.png", full_page=True)
        page.click("#as-markdown summary")
        self.assertLessEqual(page.evaluate("document.documentElement.scrollWidth"), 320)
        for ratio in page.locator("td:nth-child(2), .ratio").all():
            box = ratio.bounding_box()
            self.assertTrue(box and box["x"] + box["width"] <= 320, ratio.inner_text())
        return page

    def check_speeds(self, page: Page) -> None:
        """The table, the chart and the verdict must name the same winners."""
        table = [line.locator("td").all_inner_texts() for line in page.locator("tbody tr").all()]
        ratios = {cells[0]: cells[1] for cells in table if "lacks this dtype" not in cells[1]}
        self.assertEqual(len(table), WORKLOADS)
        self.assertGreaterEqual(len(ratios), WORKLOADS - 1)
        self.assertLessEqual({"cross_entropy", "gather_reduce", "linear_attention", "topk"}, set(ratios))
        self.assertEqual(page.locator("#legend .key").count(), 2)
        self.assertLessEqual({"plan", "share of a copy"}, set(page.locator("#terms dt").all_inner_texts()))
        times = {cells[0]: [f"burn-scan, {cells[3]} ms", f"Burn, {cells[4]} ms"] for cells in table}
        self.assertEqual(page.locator("figure strong").all_inner_texts(), list(ratios))
        winners = []
        for figure, ratio in zip(page.locator("figure").all(), ratios.values()):
            self.assertTrue(figure.locator(".about").inner_text())
            if ratio == "Burn has none":
                continue
            found = re.match(r"([\d.]+)× \((.*?)\)", ratio)
            assert found, ratio
            share = "(bar) => Number(bar.style.getPropertyValue('--share'))"
            ours, burn = (figure.locator(bar).evaluate(share) for bar in (".ours", ".burn"))
            self.assertAlmostEqual(ours / burn / float(found[1]), 1, delta=0.06)
            self.assertEqual(figure.locator(".bar").all_inner_texts(), times[figure.locator("strong").inner_text()])
            width = "(bar) => parseFloat(getComputedStyle(bar, '::before').width)"
            narrower, wider = sorted(figure.locator(bar).evaluate(width) for bar in (".ours", ".burn"))
            self.assertTrue(narrower >= 4 and wider >= 200, (narrower, wider))
            self.assertIn(found[2], ("faster" if ours > burn else "slower", "within the noise"))
            self.assertEqual(figure.get_attribute("class") == "noise", found[2] == "within the noise")
            winners.append(found[2])
        faster, slower, level = map(winners.count, ("faster", "slower", "within the noise"))
        self.assertIn(
            f"faster than Burn on {faster} of {len(winners)} workloads, slower on {slower}, and within the noise on {level}.",
            page.inner_text("#verdict"),
        )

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
                    for part, by_row in zip(("values", "gradient"), zip(*map(loop, rows))):
                        expected = by_row[0] + by_row[1]
                        for got in (on_gpu[part], on_cpu[part]):
                            error = max(abs(a - b) for a, b in zip(got, expected, strict=True))
                            self.assertLess(error, 1e-4 * max(map(abs, expected)))
                            self.assertTrue(all(map(math.isfinite, got)))
                    self.assertTrue(on_gpu == on_cpu or name not in FIXED_ORDER, "the bits differ")

    def test_indices_are_checked_without_blocking(self) -> None:
        page = self.open_backends()
        check = "([on, len]) => backends[on].checkIndices([0, 2, 1], len).then(() => 'fine', String)"
        for on in ("gpu", "cpu"):
            self.assertEqual(page.evaluate(check, [on, 3]), "fine")
            self.assertRegex(page.evaluate(check, [on, 2]), "index 2 .* 2")

    def test_the_page_runs_on_webgpu(self) -> None:
        page = self.run_page(WEBGPU, "webgpu")
        self.assertRegex(page.inner_text("#adapter"), "swiftshader.*WebGPU")
        self.assertRegex(page.inner_text("#checks"), f"^{CHECKS} of {CHECKS} operators agree")
        self.assertRegex(page.inner_text("#verdict"), "The bits equal the CPU's in all 1[12] workloads .* other 3 ")
        page.click("#operators summary")
        checked = page.locator("#operators li").all_inner_texts()
        self.assertEqual(len(checked), CHECKS)
        self.assertLessEqual({"unbind", "split", "unique", "linear_cross_entropy", "gather_log_softmax"}, set(checked))

    def test_the_page_says_that_it_has_no_webgpu_and_runs_on_the_cpu(self) -> None:
        page = self.run_page(["--disable-gpu"], "cpu")
        self.assertIn("no WebGPU", page.inner_text("#notice"))
        self.assertNotIn("bits", page.inner_text("#verdict"))

    def test_a_slow_link_shows_the_download_and_then_each_step(self) -> None:
        page = self.open("", WEBGPU, SLOW_LINK)
        self.wait_for_status(page, r"^Downloading: \d+\.\d of \d+\.\d MB")
        self.assertGreater(page.evaluate("document.querySelector('progress').value"), 0)
        self.wait_for_status(page, rf"^Step \d+ of {CHECKS + 1 + WORKLOADS}: checking")

    def test_a_download_that_fails_can_be_tried_again(self) -> None:
        for lost in ("browser_bg.wasm", "browser.js", "worker.js", "main.js", "view.js"):
            with self.subTest(lost=lost):
                page = self.open("blank", WEBGPU, ";")
                page.route(f"**/{lost}", lambda route: route.abort(), times=1)
                page.goto(self.address)
                self.wait_for_status(page, "^Stopped")
                self.assertIn("could not be loaded. Check your connection", page.inner_text("#verdict"))
                page.get_by_role("button", name="Try again").click()
                self.wait_for_status(page, "^Step")
                self.assertTrue(page.locator("#failure").is_hidden())
                page.close()

    def test_a_device_that_does_not_open_leaves_the_cpu_and_its_name_stays_text(self) -> None:
        page = self.open("", WEBGPU, ODD_ADAPTER + NO_DEVICE)
        self.wait_for_status(page, f"^Step .* of {1 + WORKLOADS}")
        self.assertRegex(page.inner_text("#notice"), "could not open it. So everything runs on the CPU")
        self.assertTrue(page.get_by_role("button", name="Try again").is_visible())
        self.assertIn(ODD_NAME, page.text_content("#failure") or "")
        self.assertEqual(page.locator("img").count(), 0)
        self.assertRegex(self.copy(page), "\n- Failed, the GPU: ``` " + re.escape(ODD_NAME.replace("\n", " ")) + ".* ```\n")

    def test_wrong_results_and_an_error_reach_the_verdict_and_the_markdown(self) -> None:
        page = self.open("", WEBGPU, ODD_ADAPTER + FAULTY_GPU)
        self.wait_for_status(page, "^Stopped")
        verdict = page.inner_text("#verdict")
        self.assertRegex(verdict, rf"^An error stopped the run at step .*: training. 2 of {CHECKS} checks FAILED")
        self.assertIn(ODD_NAME, page.text_content("#adapter") or "")
        self.assertEqual(page.locator("img").count(), 0)
        markdown = self.copy(page)
        adapter = "\n- Adapter: ``` " + ODD_NAME.replace("\n", " ")
        for words in (verdict, adapter, "cummax_with_indices (values); topk (positions).", "the device was lost"):
            self.assertIn(words, markdown)
        page.get_by_role("button", name="Run on the CPU").click()
        self.wait_for_status(page, "timing")
        for text in (page.inner_text("body"), self.copy(page)):
            self.assertIn(f"2 of {CHECKS} checks FAILED on the GPU", text)
            self.assertIn("cummax_with_indices (values); topk (positions).", text)

    def test_a_gpu_that_is_lost_while_it_is_timed_stops_the_run(self) -> None:
        page = self.open("", WEBGPU, LOST_WHILE_TIMED)
        self.wait_for_status(page, "^Stopped")
        self.assertRegex(page.inner_text("#verdict"), "^An error stopped the run at step .*: timing tall")
        self.assertEqual(page.inner_text("#failure").count("Failed, "), 1)
        self.assertTrue(page.get_by_role("button", name="Try again").is_visible())
        page.get_by_role("button", name="Run on the CPU").click()
        self.wait_for_status(page, "timing")
        self.assertRegex(self.copy(page), r"(?s)On the GPU, until it failed:.*\| long \|")

    def test_a_loss_that_is_no_number_is_a_failure(self) -> None:
        page = self.open("", WEBGPU, NAN_LOSS)
        self.wait_for_status(page, "^Done, with failures")
        self.assertEqual(page.get_attribute("#verdict", "class"), "failed")
        for text in (page.inner_text("body"), self.copy(page)):
            self.assertRegex(text, "(?s)Training FAILED.*its loss was NaN at step 2")

    def test_a_download_that_stalls_can_be_tried_again(self) -> None:
        page = self.open("", WEBGPU, STALLED_LINK)
        self.wait_for_status(page, "^Stopped")
        self.assertIn("stalled", page.inner_text("#failure"))
        page.unroute("**/worker.js")
        page.get_by_role("button", name="Try again").click()
        self.wait_for_status(page, "^Step")


if __name__ == "__main__":
    unittest.main()
