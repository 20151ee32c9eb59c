// Runs the worker, and starts another when one fails or a visitor asks.

import { toMarkdown } from "./text.js";
import { draw, find } from "./view.js";

/** @type {import("./types").Findings} */
let findings;
/** @type {Worker | undefined} */
let worker;

/** @param {import("./types").Findings["step"]} step */
function explain({ stage, text }) {
  return {
    download: "The page's program could not be loaded. Check your connection, and try again.",
    device: "This browser has a WebGPU adapter, but could not open it.",
    work: `An error stopped the run at ${text.replace("Step", "step")}.`,
  }[stage];
}

/** @param {import("./types").Failure} [earlierFailure] Given to run on the CPU instead. */
function start(earlierFailure) {
  worker?.terminate();
  findings = { step: { stage: "download", text: "Downloading" }, earlierFailure };
  draw(findings);
  find("#copied").textContent = "";
  worker = new Worker("worker.js", { type: "module", name: earlierFailure ? "cpu" : "gpu" });
  worker.onmessage = ({ data }) => draw(Object.assign(findings, data));
  worker.onerror = (event) => {
    event.preventDefault();
    // A Rust program cannot go on after a panic, so even the fallback needs a new worker.
    worker?.terminate();
    // The fallback will name the CPU as its adapter, so the cause keeps the name of the one that failed.
    const cause = [findings.adapter?.name, event.message ?? "worker.js did not load"].filter(Boolean).join(": ");
    const failure = { sentence: explain(findings.step), cause };
    if (findings.step.stage === "device" && !earlierFailure) return start(failure);
    draw(Object.assign(findings, { failure }));
  };
}

async function copy() {
  try {
    await navigator.clipboard.writeText(toMarkdown(findings));
    find("#copied").textContent = "Copied.";
  } catch {
    find("#copied").textContent = "The browser refused. The text is at the end of this page.";
    find("details").setAttribute("open", "");
  }
}

find("#copy").onclick = copy;
find("#retry").onclick = () => start();
find("#use-cpu").onclick = () => start(findings.failure);
start();
