// Does the work away from the page's thread, which stays free to draw.

/** @typedef {import("./types").Evaluation} Evaluation */

const TRAINING_STEPS = 30;
// More than one tile of a scan, in each of two rows.
const VALUES = Float32Array.from({ length: 2 * 4500 }, (_, place) => Math.sin(place * place));
// How far a float may lie from the CPU's, as a share of the largest one in the same tensor.
const TOLERANCE = 1e-4;

/** @param {Partial<import("./types").Findings>} findings */
const send = (findings) => postMessage(findings);

/** Starts the program while it downloads, and reports how much has come. */
async function load() {
  const [program, response] = await Promise.all([import("./pkg/browser.js"), fetch("pkg/browser_bg.wasm")]);
  if (!response.ok || !response.body) throw new Error(`the server answered ${response.status} for ${response.url}`);
  // The length of a compressed response is not that of the bytes that are counted here.
  const total = response.headers.has("Content-Encoding") ? 0 : Number(response.headers.get("Content-Length"));
  const megabytes = (/** @type {number} */ bytes) => (bytes / 1e6).toFixed(1);
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, output) {
      received += chunk.length;
      const text = `Downloading: ${megabytes(received)}${total ? ` of ${megabytes(total)}` : ""} MB`;
      send({ step: { stage: "download", text, share: total ? received / total : undefined } });
      output.enqueue(chunk);
    },
  });
  const headers = { "Content-Type": "application/wasm" };
  await program.default({ module_or_path: new Response(response.body.pipeThrough(counter), { headers }) });
  return program;
}

async function openGpu() {
  send({ step: { stage: "device", text: "Opening the GPU" } });
  // Burn asks with this preference too, but does not hand on the adapter's names.
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) return null;
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  const name = [vendor, architecture, description].filter(Boolean).join(", ") || "unnamed";
  send({ adapter: { name: `${name} (WebGPU)`, kind: isFallbackAdapter ? "software" : "gpu" } });
  return program.Backend.gpu();
}

/**
 * Which parts of an operator's results differ. Positions must be equal.
 * @param {Evaluation} got @param {Evaluation} expected
 */
function differingParts(got, expected) {
  return /** @type {const} */ (["values", "positions", "gradient"]).filter((part) => {
    const slack = part === "positions" ? 0 : TOLERANCE * Math.max(...expected[part].map(Math.abs));
    const isClose = got[part].every((value, place) => Math.abs(value - expected[part][place]) <= slack);
    return !isClose || got[part].length !== expected[part].length;
  });
}

// A rejection in a worker does not reach the page by itself.
addEventListener("unhandledrejection", (event) => reportError(event.reason));

const program = await load();
/** @type {import("./types").Contents} */
const contents = program.contents();
send({ contents });
const [gpu, cpu] = [self.name === "cpu" ? null : await openGpu(), program.Backend.cpu()];
if (!gpu) send({ adapter: { name: "none: this is the CPU, through Burn's flex", kind: "cpu" } });

const checked = gpu ? contents.operators : [];
const steps = [
  ...checked.map((name) => `checking ${name}`),
  "training",
  ...contents.workloads.map(({ name }) => `timing ${name}`),
];
let stepsBegun = 0;

function beginStep() {
  const [share, what] = [stepsBegun / steps.length, steps[stepsBegun++]];
  if (what) send({ step: { stage: "work", text: `Step ${stepsBegun} of ${steps.length}: ${what}`, share } });
}

/** @type {import("./types").Findings["checks"]} */
const checks = [];
for (const name of checked) {
  beginStep();
  checks.push({ name, differing: differingParts(await gpu?.evaluate(name, VALUES), await cpu.evaluate(name, VALUES)) });
  send({ checks });
}

beginStep();
/** @type {number[]} */
const losses = [];
await (gpu ?? cpu).train(TRAINING_STEPS, (/** @type {number} */ loss) => {
  losses.push(loss);
  send({ losses });
});

beginStep();
await (gpu ?? cpu).report((/** @type {import("./types").Findings["report"]} */ report) => {
  send({ report });
  beginStep();
});
send({ done: true });

export {};
