// Shows what the worker sends.

const NOTICES = {
  cpu: "This browser offers no WebGPU adapter, so everything runs on the CPU, on one thread.",
  software: "This adapter is software. Its results count, but its speed says nothing of a GPU's.",
};

const find = (selector) => document.querySelector(selector);
const losses = [];
const rows = [];

function append(parent, tag, textContent = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent, className }));
}

function show(selector, text, failed = false) {
  Object.assign(find(selector), { textContent: text, className: failed ? "failed" : "", hidden: false });
}

function appendCells(parent, tag, cells) {
  const line = append(parent, "tr");
  cells.forEach((cell) => append(line, tag, cell));
  find("#markdown").append(`| ${cells.join(" | ")} |\n`);
}

function appendBars(workload, { shape, share, burn }) {
  const chart = find("#chart");
  append(chart, "div", workload);
  const bars = append(chart, "div");
  const bar = (className, label, value) => append(bars, "div", label, `bar ${className}`).style.setProperty("--share", value);
  bar("copy", "copy 1", 1);
  bar("ours", `burn-scan ${share.toPrecision(2)}`, share);
  if (burn) {
    const at = String(burn.shape) === String(shape) ? "" : `, at [${burn.shape.join(", ")}]`;
    bar("burn", `Burn ${burn.share.toPrecision(2)}${at}`, burn.share);
  }
  chart.style.setProperty("--longest", Math.max(1, ...rows.flatMap((row) => [row.share, row.burn?.share ?? 0])));
}

function showBits() {
  const count = (bits) => rows.filter((row) => row.bits === bits).length;
  const [same, different] = [count("Same"), count("Different")];
  if (same + different > 0) {
    show("#bits", `The bits equal the CPU's in ${same} of the ${same + different} timed workloads that promise it.`, different > 0);
  }
}

const handlers = {
  status: (text) => show("#status", text),
  adapter({ name, kind }) {
    show("#adapter", name);
    find("#markdown").append(`### burn-scan on ${name}\n\n- Browser: ${navigator.userAgent}\n\n`);
    if (NOTICES[kind]) show("#notice", NOTICES[kind]);
    if (kind === "cpu") show("#checks", "There is no GPU to compare with the CPU.");
  },
  checks({ count, differing }) {
    const agreeing = `${count - differing.length} of ${count} operators agree with the CPU, forward and backward.`;
    show("#checks", differing.length ? `${agreeing} These differ: ${differing.join("; ")}.` : agreeing, differing.length > 0);
  },
  loss(loss) {
    losses.push(loss.toFixed(3));
    show("#training", `In ${losses.length} steps its loss went from ${losses[0]} to ${losses.at(-1)}.`);
  },
  headings(headings) {
    appendCells(find("thead"), "th", headings);
    find("#markdown").append(`${"|---".repeat(headings.length)}|\n`);
  },
  row([{ workload, figures }, cells]) {
    appendCells(find("tbody"), "td", cells);
    if (!figures) return;
    rows.push(figures);
    appendBars(workload, figures);
    showBits();
  },
};

const worker = new Worker("worker.js", { type: "module" });
worker.onmessage = ({ data }) => handlers[data.kind](data.content);
worker.onerror = ({ message }) => {
  // A Rust program cannot go on after a panic.
  worker.terminate();
  show("#status", `Failed: ${message ?? "the page's program did not load"}`, true);
};
