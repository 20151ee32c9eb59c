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
  const { step, done, adapter, checks, report, failure, earlierFailure, contents } = findings;
  const checksFailed = Boolean(checks?.differing.length);
  const failed = Boolean(failure || checksFailed || report?.rows.some((row) => row.is_wrong));
  show("#verdict", text.verdict(findings) || INTRODUCTION, failed);
  show("#notice", text.notice(findings));
  show("#failure", text.causes(findings).map(([place, cause]) => `Failed, ${place}: ${cause}`).join("\n"));
  show("#status", failure ? "Stopped." : done ? "Done." : `${step.text}…`);
  show("#adapter", adapter?.name ?? "not open yet");
  show("#checks", text.checks(findings), checksFailed);
  show("#training", text.training(findings));
  show("#markdown", text.toMarkdown(findings));

  const progress = find("progress");
  progress.hidden = Boolean(failure || done);
  if (step.share === undefined) progress.removeAttribute("value");
  else progress.setAttribute("value", String(step.share));
  find("#retry").hidden = !(failure || earlierFailure);
  find("#use-cpu").hidden = !(failure && step.stage === "work" && adapter?.kind !== "cpu");

  const rows = report?.rows ?? [];
  if (rows.length === find("tbody").childElementCount) return;
  ["#chart", "thead", "tbody"].forEach((selector) => find(selector).replaceChildren());
  if (!contents || !report) return;
  const head = append(find("thead"), "tr");
  contents.headings.forEach((heading) => append(head, "th", heading));
  rows.forEach(({ row, cells, is_wrong }, place) => {
    const line = append(find("tbody"), "tr", "", is_wrong ? "failed" : "");
    cells.forEach((cell, column) => append(line, "td", cell).setAttribute("data-heading", contents.headings[column]));
    appendBars(row, cells[1], contents.workloads[place].about);
  });
}

/** @param {import("./types").Row} row @param {string} ratio @param {string} about */
function appendBars({ workload, figures }, ratio, about) {
  if (!figures) return;
  const { comparison } = figures;
  const figure = append(find("#chart"), "figure", "", comparison?.winner === "Neither" ? "noise" : "");
  const caption = append(figure, "figcaption");
  append(caption, "strong", workload);
  append(caption, "span", ratio, "ratio");
  append(caption, "div", about, "about");

  const ours = comparison?.ours ?? figures.speed;
  /** @type {[string, string, import("./types").Speed][]} */
  const bars = [["copy", "copy", { ms: ours.ms * ours.share, share: 1 }], ["ours", "burn-scan", ours]];
  if (comparison) bars.push(["burn", "Burn", comparison.burn]);
  figure.style.setProperty("--longest", String(Math.max(...bars.map(([, , { share }]) => share))));
  for (const [className, name, { ms, share }] of bars) {
    const bar = append(figure, "div", `${name}, ${Number(ms.toPrecision(3))} ms`, `bar ${className}`);
    bar.style.setProperty("--share", String(share));
  }
}
