// The card with a row for each process of a service.

import type { ProcessRow, Service } from "../data/report";
import { card, h } from "./dom";
import { change, number } from "./ledger";

export function processes(service: Service, hasChange: boolean): HTMLElement {
  const numbers = ["pid", "parent", "resident", ...(hasChange ? ["change"] : []), "private", "share"];
  const title = (text: string) => h("th", { scope: "col", class: numbers.includes(text) && "number" }, text);
  const pid = (value: number) => h("td", { class: "number" }, String(value));
  const row = (one: ProcessRow) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, one.comm),
      pid(one.pid),
      pid(one.parent),
      number(one.resident),
      hasChange && change(one.change),
      number(one.private),
      number(one.share),
      h("td", {}, one.status),
    );
  const head = h("thead", {}, h("tr", {}, ...["name", ...numbers, "status"].map(title)));
  const table = h("table", {}, head, h("tbody", {}, ...service.processes.map(row)));
  const note =
    "A share divides each page among the processes that map it, so the total counts it once. " +
    "Stacks add up all processes, and have the label pid.";
  return card(
    "processes",
    "Processes",
    h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": "Processes" }, table),
    h("p", { class: "muted" }, note),
  );
}
