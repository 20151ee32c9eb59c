// Runs the worker, and starts another when one fails or a visitor asks.

import { toMarkdown } from "./text.js";
import { draw, find } from "./view.js";

/** A download that brings nothing for so long has stalled. */
const STALLED_MS = 30_000;

/** @type {import("./types").Findings} */
let findings;
/** @type {Worker | undefined} */
let worker;
let watchdog = 0;

/** @param {import("./types").Findings["step"]} step */
function explain({ stage, text }) {
  return {
    download: "The page's program could not be loaded. Check your connection, and try again.",
    device: "This browser has a WebGPU adapter, but could not open it.",
    work: `An error stopped the run at ${text.replace("Step", "step")}.`,
  }[stage];
}

/** @param {Partial<import("./types").Findings>} news */
function update(news) {
  draw(Object.assign(findings, news));
  clearTimeout(watchdog);
  if (findings.step.stage === "download" && !findings.failure) {
    watchdog = setTimeout(() => stop(`the download stalled for ${STALLED_MS / 1000} seconds`), STALLED_MS);
  }
}

/** @param {string} message */
function stop(message) {
  // A Rust program cannot go on after a panic, so even the fallback needs a new worker.
  worker?.terminate();
  // The fallback will name the CPU as its adapter, so the cause keeps the name of the one that failed.
  const cause = [findings.adapter?.name, message].filter(Boolean).join(": ");
  update({ failure: { sentence: explain(findings.step), cause } });
  if (findings.step.stage === "device" && !findings.earlier) start(findings);
}

/** @param {import("./types").Findings} [earlier] The GPU's findings, to run on the CPU instead. */
function start(earlier) {
  worker?.terminate();
  findings = { step: { stage: "download", text: "Downloading" }, earlier };
  update({});
  find("#copied").textContent = "";
  const own = (worker = new Worker("worker.js", { type: "module", name: earlier ? "cpu" : "gpu" }));
  const isRunning = () => own === worker && !findings.failure;
  own.onmessage = ({ data }) => isRunning() && update(data);
  own.onerror = (event) => {
    event.preventDefault();
    if (isRunning()) stop(event.message ?? "worker.js did not load");
  };
}

async function copy() {
  try {
    await navigator.clipboard.writeText(toMarkdown(findings));
    find("#copied").textContent = "Copied.";
  } catch {
    find("#copied").textContent = "The browser refused. The text is at the end of this page.";
    find("#as-markdown").setAttribute("open", "");
  }
}

find("#copy").onclick = copy;
find("#retry").onclick = () => start();
find("#use-cpu").onclick = () => start(findings);
start();
