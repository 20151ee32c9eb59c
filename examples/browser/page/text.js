// The findings as sentences, and as Markdown.

/** @typedef {import("./types").Findings} Findings */

/**
 * The findings of the GPU, which a later run on the CPU keeps.
 * @param {Findings} findings
 */
export const ofGpu = (findings) => findings.earlier ?? findings;

/** @param {Findings} findings */
export const failedChecks = (findings) => (ofGpu(findings).checks ?? []).filter(({ differing }) => differing.length);

/** @param {Findings} findings */
export const hasDiverged = ({ losses }) => Boolean(losses?.some((loss) => !Number.isFinite(loss)));

/** @param {NonNullable<Findings["checks"]>[number]} check */
export const describeCheck = ({ name, differing }) => (differing.length ? `${name} (${differing.join(", ")})` : name);

/** @param {Findings} findings */
export function verdict(findings) {
  const { failure, report, done, adapter, earlier } = findings;
  const failed = failedChecks(findings).length;
  const sentences = [
    failure?.sentence,
    failed && `${failed} of ${ofGpu(findings).checks?.length} checks FAILED${earlier ? " on the GPU" : ""}.`,
    hasDiverged(findings) && "Training FAILED: its loss is not a number.",
    earlier && hasDiverged(earlier) && "Training FAILED on the GPU: its loss is not a number.",
    earlier?.report && `On the GPU, until then: ${earlier.report.verdict}`,
    report && (done ? report.verdict : `So far: ${report.verdict}`),
    report && adapter?.kind === "cpu" && "These figures are for the CPU.",
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Findings} findings */
export function notice({ earlier, adapter }) {
  if (earlier) return `${earlier.failure?.sentence} So everything runs on the CPU, on one thread.`;
  return {
    cpu: "This browser offers no WebGPU adapter, so everything runs on the CPU, on one thread.",
    software: "This adapter is software. Its results count, but its speed says nothing of a GPU's.",
    gpu: "",
  }[adapter?.kind ?? "gpu"];
}

/** @param {Findings} findings */
export function checks(findings) {
  const [count, failed] = [ofGpu(findings).checks?.length, failedChecks(findings)];
  if (!count && findings.adapter?.kind === "cpu") return "There is no GPU to compare with the CPU.";
  if (!count) return "No operator has been compared with the CPU yet.";
  const agreeing = `${count - failed.length} of ${count} operators agree with the CPU, forward and backward.`;
  return failed.length ? `${agreeing} These differ: ${failed.map(describeCheck).join("; ")}.` : agreeing;
}

/** @param {Findings} findings */
export function training({ losses }) {
  if (!losses) return "";
  const bad = losses.findIndex((loss) => !Number.isFinite(loss));
  if (bad >= 0) return `FAILED: its loss was ${losses[bad]} at step ${bad + 1}.`;
  const [first, last] = [losses[0], losses[losses.length - 1]].map((loss) => loss.toFixed(3));
  return `In ${losses.length} steps its loss went from ${first} to ${last}.`;
}

/**
 * The message of each error, with where it arose.
 * @param {Findings} findings
 * @returns {[string, string][]}
 */
export function causes({ earlier, failure, report }) {
  /** @type {[string, string | undefined][]} */
  const all = [["the GPU", earlier?.failure?.cause], ["this run", failure?.cause]];
  for (const { row } of earlier?.report?.rows ?? []) all.push([`${row.workload} on the GPU`, row.failure]);
  for (const { row } of report?.rows ?? []) all.push([row.workload, row.failure]);
  return all.flatMap(([place, cause]) => (cause ? [[place, cause]] : []));
}

/**
 * Text from the browser or a driver, in a form that Markdown shows as it is.
 * @param {string} text
 */
function codeSpan(text) {
  const fence = "`".repeat(1 + Math.max(...text.split(/[^`]/).map((run) => run.length)));
  return `${fence} ${text.trim().replace(/\s+/g, " ")} ${fence}`;
}

/** @param {Findings} findings */
function table({ contents, report }) {
  const lines = contents && report && [
    [...contents.headings, "what it is"],
    Array(contents.headings.length + 1).fill("---"),
    ...report.rows.map(({ cells }, place) => [...cells, contents.workloads[place].about]),
  ];
  return lines?.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/** @param {Findings} findings */
export function toMarkdown(findings) {
  const { contents, adapter, report, done, step, earlier } = findings;
  const checked = ofGpu(findings).checks?.map(({ name }) => name);
  const facts = [
    !done && `Not finished: ${step.text}`,
    adapter && `Adapter: ${codeSpan(adapter.name)}`,
    `Browser: ${codeSpan(navigator.userAgent)}`,
    `Checks: ${checks(findings)}`,
    checked && `Checked: ${checked.join("; ")}`,
    earlier?.losses && `Training on the GPU: ${training(earlier)}`,
    findings.losses && `Training: ${training(findings)}`,
    ...causes(findings).map(([place, cause]) => `Failed, ${place}: ${codeSpan(cause)}`),
  ];
  const blocks = [
    `### burn-scan ${contents ? `${contents.version} ` : ""}in a browser`,
    verdict(findings),
    notice(findings),
    facts.filter(Boolean).map((fact) => `- ${fact}`).join("\n"),
    table(findings),
    earlier?.report && `On the GPU, until it failed:\n\n${table(earlier)}`,
    report && contents?.terms.map(([term, meaning]) => `- *${term}:* ${meaning}`).join("\n"),
  ];
  return `${blocks.filter(Boolean).join("\n\n")}\n`;
}
