// The findings as sentences, and as Markdown.

/** @typedef {import("./types").Findings} Findings */

/** @param {Findings} findings */
export function verdict({ failure, checks, report, done, adapter }) {
  const sentences = [
    failure?.sentence,
    checks?.differing.length && `${checks.differing.length} of ${checks.count} checks FAILED.`,
    report && (done ? report.verdict : `So far: ${report.verdict}`),
    report && adapter?.kind === "cpu" && "These figures are for the CPU.",
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Findings} findings */
export function notice({ earlierFailure, adapter }) {
  if (earlierFailure) return `${earlierFailure.sentence} So everything runs on the CPU, on one thread.`;
  return {
    cpu: "This browser offers no WebGPU adapter, so everything runs on the CPU, on one thread.",
    software: "This adapter is software. Its results count, but its speed says nothing of a GPU's.",
    gpu: "",
  }[adapter?.kind ?? "gpu"];
}

/** @param {Findings} findings */
export function checks({ checks, adapter }) {
  if (adapter?.kind === "cpu") return "There is no GPU to compare with the CPU.";
  if (!checks) return "No operator has been compared with the CPU yet.";
  const { count, differing } = checks;
  const agreeing = `${count - differing.length} of ${count} operators agree with the CPU, forward and backward.`;
  return differing.length ? `${agreeing} These differ: ${differing.join("; ")}.` : agreeing;
}

/** @param {Findings} findings */
export function training({ losses }) {
  if (!losses) return "";
  const [first, last] = [losses[0], losses[losses.length - 1]].map((loss) => loss.toFixed(3));
  return `In ${losses.length} steps its loss went from ${first} to ${last}.`;
}

/**
 * The message of each error, with where it arose.
 * @param {Findings} findings
 * @returns {[string, string][]}
 */
export function causes({ earlierFailure, failure, report }) {
  /** @type {[string, string | undefined][]} */
  const all = [["the GPU", earlierFailure?.cause], ["this run", failure?.cause]];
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
export function toMarkdown(findings) {
  const { contents, adapter, report, done, step } = findings;
  const facts = [
    !done && `Not finished: ${step.text}`,
    adapter && `Adapter: ${codeSpan(adapter.name)}`,
    `Browser: ${codeSpan(navigator.userAgent)}`,
    `Checks: ${checks(findings)}`,
    findings.losses && `Training: ${training(findings)}`,
    ...causes(findings).map(([place, cause]) => `Failed, ${place}: ${codeSpan(cause)}`),
  ];
  const table = contents && report && [
    [...contents.headings, "what it is"],
    Array(contents.headings.length + 1).fill("---"),
    ...report.rows.map(({ cells }, place) => [...cells, contents.workloads[place].about]),
  ];
  const blocks = [
    `### burn-scan ${contents ? `${contents.version} ` : ""}in a browser`,
    verdict(findings),
    notice(findings),
    facts.filter(Boolean).map((fact) => `- ${fact}`).join("\n"),
    table?.map((cells) => `| ${cells.join(" | ")} |`).join("\n"),
  ];
  return `${blocks.filter(Boolean).join("\n\n")}\n`;
}
