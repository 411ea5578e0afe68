// What is wrong, and what to do.

import type { Finding, RecordingReport } from "../data/report";
import type { Explorer } from "../model/explorer";
import type { Stacks } from "../model/stacks";
import { type Child, card, h, prose, swatch } from "./dom";
import { size } from "./format";

/** The frames around the culprit that a finding shows at first. */
const [CALLERS, CALLEES] = [2, 3];
/** Where a finding's stack is looked for. */
const METRICS = ["malloc-live", "gc-live", "resident", "committed", "gc-alloc", "malloc-finalized", "malloc-total"];

function chain(stacks: Stacks, finding: Finding, source: string | undefined): Child[] {
  const path = stacks.foldedPath(finding.stack);
  const culprit = path.lastIndexOf(stacks.culprit(finding.stack));
  const isShown = (depth: number) =>
    depth === path.length - 1 || (depth >= culprit - CALLERS && depth < culprit + CALLEES);
  const steps = path.flatMap((fn, depth): Child[] => {
    if (!isShown(depth)) return depth === 0 || isShown(depth - 1) ? ["\u2026"] : [];
    const at = depth === culprit && source && ` at ${source}`;
    return [h(depth === culprit ? "mark" : "span", { title: stacks.name(fn) }, stacks.shortName(fn), at)];
  });
  return steps.flatMap((step, index) => [index > 0 && " \u203a ", step]);
}

function stack(stacks: Stacks, finding: Finding): HTMLElement {
  const frames = stacks.frames(finding.stack);
  const source = frames[stacks.culpritDepth(finding.stack)]?.source;
  const lines = frames.map(({ fn, source }) =>
    h("li", {}, swatch(stacks.kind(fn)), stacks.name(fn), source && h("span", { class: "muted" }, ` ${source}`)),
  );
  return h(
    "details",
    { class: "stack" },
    h("summary", { title: "The whole stack" }, ...chain(stacks, finding, source)),
    h("ol", {}, ...lines),
  );
}

function explore(explorer: Explorer, finding: Finding) {
  const hasStack = (name: string) => {
    const metric = explorer.metrics.find((one) => one.name === name);
    let found = 0;
    metric?.samples(explorer.state.range, (sample) => (found += Number(sample.stack === finding.stack)));
    return found > 0 && metric ? [metric] : [];
  };
  const selected = explorer.stacks.culprit(finding.stack);
  explorer.set({
    metric: METRICS.flatMap(hasStack)[0] ?? explorer.state.metric,
    filters: [],
    search: explorer.stacks.name(selected),
    selected,
  });
  document.getElementById("stacks")?.scrollIntoView();
  document.querySelector<HTMLElement>("#flame canvas")?.focus({ preventScroll: true });
}

function one(stacks: Stacks, explorer: Explorer | null, finding: Finding, index: number): HTMLElement {
  const show = explorer && finding.stack > 0 && (() => explore(explorer, finding));
  return h(
    "details",
    { class: "finding", open: index === 0 },
    h(
      "summary",
      {},
      h("span", { class: "rank" }, String(index + 1)),
      h("strong", {}, finding.kind),
      finding.bytes > 0 && h("strong", { class: "size" }, size(finding.bytes)),
      finding.whereabouts && h("span", { class: "muted" }, `in ${finding.whereabouts}`),
      h("span", { class: `pill ${finding.confidence}` }, `${finding.confidence} confidence`),
      h("span", { class: "gist" }, ...prose(finding.summary)),
    ),
    finding.holder.length > 0 &&
      h("p", { class: "advice" }, h("strong", {}, "Held by "), finding.holder.join(" \u203a ")),
    finding.stack > 0 && stack(stacks, finding),
    h("p", { class: "advice" }, h("strong", {}, "Fix "), ...prose(finding.advice)),
    show && h("button", { class: "link", click: show }, "Show in the flame graph"),
  );
}

export function findings(
  report: RecordingReport,
  stacks: Stacks,
  explorer: Explorer | null,
  notes: Child,
): HTMLElement {
  const nextStep = (text: string) => {
    const [words = "", command] = text.split(/(?=sudo memsampler )/, 2);
    return h("p", { class: "next" }, h("strong", {}, "Next "), ...prose(words), command && h("code", {}, command));
  };
  const isHealthy = report.verdict === "healthy";
  return card(
    "findings",
    report.findings.length > 0
      ? "Findings"
      : h("h2", { class: isHealthy ? "healthy" : "undecided" }, ...prose(report.headline)),
    ...report.findings.map((finding, index) => one(stacks, explorer, finding, index)),
    report.remark !== null && h("p", { class: "next" }, h("strong", {}, "Also "), ...prose(report.remark)),
    ...report.nextSteps.map(nextStep),
    notes,
  );
}
