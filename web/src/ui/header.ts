// Who was measured, and how far to trust it.

import type { Subject } from "../data/report";
import { type Child, h, prose } from "./dom";
import { moment, time } from "./format";
import { toggleTheme } from "./theme";

function period(subject: Subject): string {
  if (subject.isSnapshot) return "at one moment";
  const span = subject.from
    ? `from ${moment(subject.from)} to ${moment(subject.to)}`
    : `recorded for ${time(subject.to)}`;
  if (subject.oomKilled) return `${span} until the OOM killer killed it`;
  return subject.exited ? `${span} until it exited` : span;
}

export function describe(subject: Subject): string {
  const started = new Date(subject.startedUnixSeconds * 1000).toISOString().slice(0, 16).replace("T", " ");
  const parts = [
    `pid ${subject.pid}`,
    subject.runtime,
    period(subject),
    subject.startedUnixSeconds && `${started} UTC`,
  ];
  return parts.filter(Boolean).join(" \u00b7 ");
}

export function header(title: string, subtitle: string): HTMLElement {
  document.title = `${title} \u00b7 memsampler`;
  return h(
    "header",
    {},
    h("h1", {}, title),
    h("span", { class: "muted" }, subtitle),
    h(
      "nav",
      {},
      h("button", { id: "theme", click: toggleTheme, title: "Light or dark", "aria-label": "Light or dark" }),
      h("span", { class: "brand" }, "memsampler"),
    ),
  );
}

/** What was lost or estimated. */
export const caveats = (lines: string[]): Child =>
  lines.length > 0 && h("div", { id: "caveats" }, ...lines.map((line) => h("p", {}, ...prose(line))));

export const facts = (title: string, subject: Subject): HTMLElement =>
  h(
    "section",
    { class: "card facts" },
    h("h2", {}, title),
    h(
      "dl",
      {},
      ...subject.facts.map(([name, text]) =>
        h("div", { class: text.length > 40 && "long" }, h("dt", {}, name), h("dd", {}, text)),
      ),
    ),
  );
