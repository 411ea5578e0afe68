// The verdict: what is wrong, where the evidence is, and what to do.

import type { Finding, RecordingReport } from "../data/report";
import type { Holdings } from "../model/ledger";
import { wholeRange } from "../model/range";
import type { Stacks } from "../model/stacks";
import { CONTENTS, type State, type Store, unfiltered, zoomOnFunction } from "../model/state";
import { copyButton } from "./clipboard";
import { type Child, bringIntoView, card, h, prose, swatch } from "./dom";
import { size, splitNextStep } from "./format";
import { copyStack, stackView } from "./stack";
import { findingText } from "./ticket";

interface Page {
  report: RecordingReport;
  stacks: Stacks;
  store: Store;
  hasTimeline: boolean;
}

/** Findings are about the whole recording, so nothing that the reader has chosen may hide their evidence. */
function evidenceLinks({ report, stacks, store, hasTimeline }: Page, finding: Finding): Child[] {
  const { series, metric, holder, type } = finding.evidence;
  const range = wholeRange(report.grid);
  const link = (text: string, change: Partial<State>, part: string, control: string) => {
    const click = () => {
      store.set({ range, ...change });
      bringIntoView(part, control);
    };
    return h("button", { class: "link", click }, text);
  };
  const zoom = zoomOnFunction(stacks.fn[stacks.upToCulprit(finding.stack, finding.culprit)] ?? 0);
  const contents = { ...unfiltered(), tab: CONTENTS };
  return [
    hasTimeline && link("Show on the timeline", { series: series ?? "" }, "#memory", "#ledger [tabindex='0']"),
    metric && link("Show in the flame graph", { ...unfiltered(), tab: metric, zoom }, "#evidence", "#flame canvas"),
    holder !== null
      ? link("Show the holder", { ...contents, holder }, "#evidence", "#treemap [tabindex='0']")
      : type !== null && link("Show the blocks", { ...contents, type }, "#evidence", "#treemap [tabindex='0']"),
  ];
}

function one(page: Page, finding: Finding, index: number): HTMLElement {
  const { report, stacks } = page;
  const hasStack = finding.stack > 0;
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
    hasStack && stackView(stacks, finding.stack, stacks.upToCulprit(finding.stack, finding.culprit)),
    h("p", { class: "advice" }, h("strong", {}, "Fix "), ...prose(finding.advice)),
    h(
      "div",
      { class: "actions" },
      h("div", {}, ...evidenceLinks(page, finding)),
      hasStack && copyStack(stacks, finding.stack),
      copyButton("Copy as Markdown", "the finding", () => findingText(report, stacks, finding)),
    ),
  );
}

/** The owner that the verdict is about, in a sentence. */
function ownerLine(name: string | null, holdings: Holdings | undefined): Child {
  const owner = holdings?.owners.find((one) => one.name === name);
  if (!owner || !holdings) return null;
  const movement = `${owner.change > 0 ? "grew" : "fell"} by ${size(Math.abs(owner.change))}, to`;
  const share = `${size(owner.resident)} of the ${size(holdings.total.resident)} in RAM.`;
  const words = ` ${owner.change === 0 ? "has" : movement} ${share}`;
  return h("p", { id: "owner" }, swatch(owner.name), h("strong", {}, owner.name), words);
}

function nextStep(text: string): HTMLElement {
  const [words, command] = splitNextStep(text);
  return h("p", { class: "next" }, h("strong", {}, "Next "), ...prose(words), command && h("code", {}, command));
}

/** `holdings` are those of the whole recording. */
export function findings(page: Page, holdings: Holdings | undefined, notes: Child): HTMLElement {
  const { assessment } = page.report;
  const [word = "", rest = ""] = assessment.headline.split(/(?<=^[^:]*:)/, 2);
  return card(
    "findings",
    h("h2", { id: "verdict", class: assessment.verdict }, h("strong", {}, word), ...prose(rest)),
    ownerLine(assessment.owner, holdings),
    ...assessment.findings.map((finding, index) => one(page, finding, index)),
    assessment.remark !== null && h("p", { class: "next" }, h("strong", {}, "Also "), ...prose(assessment.remark)),
    ...assessment.nextSteps.map(nextStep),
    notes,
  );
}
