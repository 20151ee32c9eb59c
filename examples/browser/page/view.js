// Draws the findings. Every string goes in as text, never as markup.

import * as text from "./text.js";

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const INTRODUCTION = find("#verdict").textContent ?? "";

/** @param {HTMLElement} parent @param {string} tag */
function append(parent, tag, textContent = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent, className }));
}

/** @param {string} selector @param {string} textContent */
function show(selector, textContent, failed = false) {
  // Writing the same text again would undo a visitor's selection.
  if (find(selector).textContent !== textContent) find(selector).textContent = textContent;
  Object.assign(find(selector), { className: failed ? "failed" : "", hidden: !textContent });
}

/** @param {import("./types").Findings} findings */
export function draw(findings) {
  const { step, done, adapter, report, failure, earlier, contents } = findings;
  const checksFailed = text.failedChecks(findings).length > 0;
  const wentWrong = [findings, text.ofGpu(findings)].some((run) => text.hasDiverged(run) || run.report?.rows.some((row) => row.is_wrong));
  const failed = Boolean(failure || checksFailed || wentWrong);
  show("#verdict", text.verdict(findings) || INTRODUCTION, failed);
  show("#notice", text.notice(findings));
  show("#failure", text.causes(findings).map(([place, cause]) => `Failed, ${place}: ${cause}`).join("\n"));
  show("#status", failure ? "Stopped." : done ? (failed ? "Done, with failures." : "Done.") : `${step.text}…`);
  show("#adapter", adapter?.name ?? "not open yet");
  show("#checks", text.checks(findings), checksFailed);
  show("#training", text.training(findings), text.hasDiverged(findings));
  show("#markdown", text.toMarkdown(findings));

  const progress = find("progress");
  progress.hidden = Boolean(failure || done);
  if (step.share === undefined) progress.removeAttribute("value");
  else progress.setAttribute("value", String(step.share));
  find("#retry").hidden = !(failure || earlier);
  find("#use-cpu").hidden = !(failure && step.stage === "work" && adapter?.kind !== "cpu");

  const checks = text.ofGpu(findings).checks ?? [];
  find("#operators").hidden = !checks.length;
  if (checks.length !== find("#operators ul").childElementCount) {
    find("#operators ul").replaceChildren();
    checks.forEach((check) => append(find("#operators ul"), "li", text.describeCheck(check), check.differing.length ? "failed" : ""));
  }

  const rows = report?.rows ?? [];
  if (rows.length === find("tbody").childElementCount) return;
  ["#chart", "thead", "tbody", "#terms"].forEach((selector) => find(selector).replaceChildren());
  if (!contents || !report) return;
  for (const [term, meaning] of contents.terms) {
    append(find("#terms"), "dt", term);
    append(find("#terms"), "dd", meaning);
  }
  const head = append(find("thead"), "tr");
  contents.headings.forEach((heading) => append(head, "th", heading));
  rows.forEach(({ row, cells, is_wrong }, place) => {
    const line = append(find("tbody"), "tr", "", is_wrong ? "failed" : "");
    cells.forEach((cell, column) => append(line, "td", cell).setAttribute("data-heading", contents.headings[column]));
    appendBars(row, cells, contents.workloads[place].about);
  });
}

/** @param {import("./types").Row} row @param {string[]} cells @param {string} about */
function appendBars({ workload, figures }, [, ratio, , ourMs, burnMs], about) {
  if (!figures) return;
  const { comparison } = figures;
  const figure = append(find("#chart"), "figure", "", comparison?.winner === "Neither" ? "noise" : "");
  const caption = append(figure, "figcaption");
  append(caption, "strong", workload);
  append(caption, "span", ratio, "ratio");
  append(caption, "div", about, "about");

  /** @type {[string, string, number][]} */
  const bars = [["ours", `burn-scan, ${ourMs} ms`, (comparison?.ours ?? figures.speed).share]];
  if (comparison) bars.push(["burn", `Burn, ${burnMs} ms`, comparison.burn.share]);
  figure.style.setProperty("--longest", String(Math.max(...bars.map(([, , share]) => share))));
  for (const [className, label, share] of bars) {
    append(figure, "div", label, `bar ${className}`).style.setProperty("--share", String(share));
  }
}
