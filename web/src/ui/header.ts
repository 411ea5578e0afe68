// Who was measured, and how far to trust it.

import type { Subject } from "../data/report";
import { type Child, card, h, prose } from "./dom";
import { moment, time } from "./format";
import { toggleTheme } from "./theme";

function period(subject: Subject): string {
  if (subject.isSnapshot) return "at one moment";
  const span = subject.from
    ? `from ${moment(subject.from)} to ${moment(subject.to)}`
    : `recorded for ${time(subject.to)}`;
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
      h("a", { href: "#caveats" }, "Losses and estimates"),
      h("button", { id: "theme", click: toggleTheme, title: "Light or dark", "aria-label": "Light or dark" }),
      h("span", { class: "brand" }, "memsampler"),
    ),
  );
}

export const caveats = (lines: string[]): HTMLElement =>
  card(
    "caveats",
    "Losses and estimates",
    lines.length > 0
      ? h("ul", {}, ...lines.map((line) => h("li", {}, ...prose(line))))
      : h("p", { class: "muted" }, "Nothing was lost or estimated."),
  );

export const facts = (subject: Subject): Child =>
  h("dl", {}, ...subject.facts.flatMap(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]));
