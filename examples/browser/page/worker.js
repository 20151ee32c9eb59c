// Does the work away from the page's thread, which stays free to draw.

import init, { Backend, operatorNames, reportHeadings } from "./pkg/browser.js";

const TRAINING_STEPS = 30;
// More than one tile of a scan, in each of two rows.
const VALUES = Float32Array.from({ length: 2 * 4500 }, (_, place) => Math.sin(place * place));

const send = (kind, content) => postMessage({ kind, content });

async function openGpu() {
  // Burn asks with this preference too, but does not hand on the adapter's names.
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    send("adapter", { name: "none: this is the CPU, through Burn's flex", kind: "cpu" });
    return null;
  }
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  const name = [vendor, architecture, description].filter(Boolean).join(", ") || "unnamed";
  send("adapter", { name: `${name} (WebGPU)`, kind: isFallbackAdapter ? "software" : "gpu" });
  return Backend.gpu();
}

function isClose(got, expected) {
  const slack = 1e-4 * Math.max(...expected.map(Math.abs));
  return got.length === expected.length && got.every((value, place) => Math.abs(value - expected[place]) <= slack);
}

async function compare(gpu, cpu) {
  const differing = [];
  for (const name of operatorNames()) {
    send("status", `Checking ${name}…`);
    const [got, expected] = [await gpu.evaluate(name, VALUES), await cpu.evaluate(name, VALUES)];
    if (!got.every((part, place) => isClose(part, expected[place]))) differing.push(name);
  }
  return { count: operatorNames().length, differing };
}

// A rejection in a worker does not reach the page by itself.
addEventListener("unhandledrejection", (event) => reportError(event.reason));

await init();
const [gpu, cpu] = [await openGpu(), Backend.cpu()];
if (gpu) send("checks", await compare(gpu, cpu));

send("status", "Training…");
await (gpu ?? cpu).train(TRAINING_STEPS, (loss) => send("loss", loss));

send("status", "Timing, which takes about a minute. Keep this tab in front…");
send("headings", reportHeadings());
await (gpu ?? cpu).report((row) => send("row", row));
send("status", "Done.");
