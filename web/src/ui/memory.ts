// The card with the timeline, the range and the ledger.

import type { Grid, RecordingReport } from "../data/report";
import type { Explorer } from "../model/explorer";
import { type History, residentLayers } from "../model/history";
import { type Range, isWhole, snap, timeOf, wholeRange } from "../model/range";
import { type Child, card, fill, h } from "./dom";
import { size, unitOf } from "./format";
import { collectionsLine, generationsTable, holdings, ledgerTable, shareBar } from "./ledger";
import { type Chart, timeline } from "./timeline";

/** Without ledgers the GC's generations, and without those the first metric, give something to drag on. */
function chartOf(history: History, grid: Grid, explorer: Explorer | null): Chart | null {
  const bytes = { unit: size, isBytes: true };
  const { ledgers, collections } = history;
  if (ledgers.time.length > 1) {
    return { title: "Resident memory", times: ledgers.time, layers: residentLayers(history), ...bytes };
  }
  if (collections.time.length > 1) {
    const layers = collections.generations.toReversed();
    return { title: "GC heap after each collection", times: collections.time, layers, ...bytes };
  }
  const metric = explorer?.state.metric;
  if (!metric?.births || grid.steps < 2) return null;
  const samples: number[] = [];
  metric.samples(wholeRange(grid), (sample) => samples.push(sample.index));
  let sum = 0;
  const values = metric.births(wholeRange(grid), samples).map((born) => (sum += born));
  const [times, layers] = [values.map((_, edge) => timeOf(grid, edge)), [{ name: metric.name, values }]];
  return { title: `${metric.name}, cumulative`, times, layers, unit: unitOf(metric), isBytes: !metric.isCount };
}

/** The way to a range without a pointer. */
function rangeFields(grid: Grid, choose: (range: Range) => void) {
  const read = (field: HTMLInputElement) => (Number.isNaN(field.valueAsNumber) ? null : field.valueAsNumber);
  const change = () => choose(snap(grid, read(from), read(to) ?? grid.end));
  const field = (id: string, placeholder: string) =>
    h("input", { id, placeholder, type: "number", min: grid.start, step: grid.step, change });
  const [from, to] = [field("from", "start"), field("to", "end")];
  const reset = h("button", { id: "whole", click: () => choose(wholeRange(grid)) }, "Reset");
  const labels = [h("label", {}, "Drag, or from ", from), h("label", {}, "to ", to, " s")];
  const show = (range: Range) => {
    from.value = range.from === null ? "" : String(timeOf(grid, range.from));
    to.value = range.to === grid.steps ? "" : String(timeOf(grid, range.to));
    reset.disabled = isWhole(grid, range);
  };
  return { element: h("div", { class: "range" }, ...labels, reset), show };
}

export function memory(
  { grid, subject }: RecordingReport,
  history: History,
  explorer: Explorer | null,
  lanes: Child,
): Child {
  const chart = subject.isSnapshot ? null : chartOf(history, grid, explorer);
  const hasLedger = history.ledgers.time.length > 0;
  if (!chart) {
    const held = holdings(history, grid.start, grid.end);
    const ledger = h("div", { id: "ledger" }, ledgerTable(held, false));
    return hasLedger && card("memory", "Resident memory", shareBar(held[0], held[1].resident), lanes, ledger);
  }
  const choose = (range: Range) => (explorer ? explorer.set({ range }) : show(range));
  const [plot, fields] = [timeline(chart, history, grid, choose), rangeFields(grid, choose)];
  const ledger = h("div", { id: "ledger" });
  function show(range: Range) {
    const [from, to] = [timeOf(grid, range.from), timeOf(grid, range.to)];
    const table = hasLedger
      ? ledgerTable(holdings(history, from, to), history.ledgers.time.length > 1)
      : history.collections.time.length > 0 && generationsTable(history, from, to);
    fill(ledger, table, collectionsLine(history, from, to));
    plot.show(range);
    fields.show(range);
  }
  if (explorer) explorer.watch(["range"], () => show(explorer.state.range));
  else show(wholeRange(grid));
  return card(
    "memory",
    null,
    h(
      "div",
      { class: "chart" },
      h("div", { class: "title" }, h("h2", {}, chart.title), fields.element),
      plot.element,
      lanes,
    ),
    ledger,
  );
}
