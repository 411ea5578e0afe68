// The card with a row for each process of a service. Choosing one keeps only its stacks.

import type { ProcessRow, Service } from "../data/report";
import type { Explorer } from "../model/explorer";
import { card, h } from "./dom";
import { change, number } from "./ledger";
import { choosable, markChosen } from "./rows";

const PID = "pid";

function row(process: ProcessRow, hasChange: boolean, isChoosable: boolean): HTMLElement {
  const pid = (value: number) => h("td", { class: "number" }, String(value));
  return h(
    "tr",
    { "data-key": isChoosable && process.pid },
    h("th", { scope: "row" }, process.comm),
    pid(process.pid),
    pid(process.parent),
    number(process.resident),
    hasChange && change(process.change),
    number(process.private),
    number(process.share),
    h("td", { class: process.hasFindings ? "status grew" : "status muted" }, process.status),
  );
}

function filterByRow(body: HTMLElement, explorer: Explorer) {
  const { store, metrics } = explorer;
  choosable(body, false, (pid) => {
    const metric = metrics.find(({ name }) => name === "malloc-live") ?? metrics[0];
    store.toggleFilter([PID, pid], explorer.isShown ? {} : { tab: metric.name });
  });
  store.watch(["filters"], () => markChosen(body, (pid) => store.hasFilter([PID, pid])));
}

/** `explorer` is null without stacks. */
export function processes(service: Service, hasChange: boolean, explorer: Explorer | null): HTMLElement {
  const numbers = ["pid", "parent", "resident", ...(hasChange ? ["change"] : []), "private", "share"];
  const title = (text: string) => h("th", { scope: "col", class: numbers.includes(text) ? "number" : text }, text);
  const head = h("thead", {}, h("tr", {}, ...["name", ...numbers, "status"].map(title)));
  const body = h("tbody", {}, ...service.processes.map((process) => row(process, hasChange, explorer !== null)));
  if (explorer) filterByRow(body, explorer);
  const note =
    "A share divides each page among the processes that map it, so the total counts it once." +
    (explorer ? " The stacks below add up all processes: click a row for those of one." : "");
  const scroller = { class: "scroller", tabindex: !explorer && 0, role: "group", "aria-label": "Processes" };
  return card(
    "processes",
    "Processes",
    h("div", scroller, h("table", {}, head, body)),
    h("p", { class: "muted" }, note),
  );
}
