// The card with the timeline, the range and the ledger.

import type { Grid, RecordingReport } from "../data/report";
import { type History, type Layer, residentLayers } from "../model/history";
import type { Ledger } from "../model/ledger";
import { type Range, isWhole, snap, timeOf, wholeRange } from "../model/range";
import type { Metric } from "../model/samples";
import type { Store } from "../model/state";
import { type Child, card, fill, h } from "./dom";
import { size, unitOf } from "./format";
import { collectionsLine, generationsTable, ledgerTable, shareBar } from "./ledger";
import { choosable, markChosen } from "./rows";
import { type Chart, timeline } from "./timeline";

const BYTES = { unit: size, isBytes: true };
const CGROUP = "cgroup";

/** Without ledgers the GC's generations, and without those a metric, give something to drag on. */
export function chartOf(history: History, grid: Grid, metric: Metric | undefined): Chart | null {
  const { ledgers, collections } = history;
  if (ledgers.time.length > 1) {
    return { title: "Resident memory", times: ledgers.time, layers: residentLayers(history), hasLimit: true, ...BYTES };
  }
  if (collections.time.length > 1) {
    const layers = collections.generations.toReversed();
    return { title: "GC heap after each collection", times: collections.time, layers, ...BYTES };
  }
  if (!metric?.births || grid.steps < 2) return null;
  const samples: number[] = [];
  metric.samples(wholeRange(grid), false, (sample) => samples.push(sample.index));
  let sum = 0;
  const values = metric.births(wholeRange(grid), samples).map((born) => (sum += born));
  const times = values.map((_, edge) => timeOf(grid, edge));
  const layers = [{ name: metric.name, values }];
  return { title: `${metric.name}, cumulative`, times, layers, unit: unitOf(metric), isBytes: !metric.isCount };
}

/** What the timeline can show alone. */
export function seriesOf({ ledgers }: History): Layer[] {
  return ledgers.time.length > 1 ? [...ledgers.owners, { name: CGROUP, values: ledgers.cgroupUsage }] : [];
}

function chartOfSeries(history: History, name: string): Chart | null {
  const layer = seriesOf(history).find((series) => series.name === name);
  if (!layer?.values.some(Boolean)) return null;
  const title = name === CGROUP ? "The cgroup's usage" : `Resident memory of ${name}`;
  return { title, times: history.ledgers.time, layers: [layer], hasLimit: name === CGROUP, ...BYTES };
}

/** The way to a range without a pointer. */
function rangeFields(grid: Grid, store: Store): HTMLElement {
  const read = (field: HTMLInputElement) => (Number.isNaN(field.valueAsNumber) ? null : field.valueAsNumber);
  const change = () => {
    store.set({ range: snap(grid, read(from), read(to) ?? grid.end) });
    show();
  };
  const field = (id: string, placeholder: string) =>
    h("input", { id, placeholder, type: "number", min: grid.start, step: grid.step, change });
  const from = field("from", "start");
  const to = field("to", "end");
  const click = () => {
    store.set({ range: wholeRange(grid), series: "" });
    from.focus();
  };
  const reset = h("button", { id: "whole", title: "All of the time, and every owner", click }, "Reset");
  function show() {
    const { range, series } = store.state;
    from.value = range.from === null ? "" : String(timeOf(grid, range.from));
    to.value = range.to === grid.steps ? "" : String(timeOf(grid, range.to));
    reset.disabled = isWhole(grid, range) && !series;
  }
  store.watch(["range", "series"], show);
  return h("div", { class: "range" }, h("label", {}, "Drag, or from ", from), h("label", {}, "to ", to, " s"), reset);
}

export interface Memory {
  report: RecordingReport;
  history: History;
  ledger: Ledger | null;
  /** Null for one moment. */
  chart: Chart | null;
  lanes: Child;
}

/** The ledger of the range. Choosing an owner shows it alone on the timeline. */
function ledgerOfRange({ report, history, ledger }: Memory, store: Store): HTMLElement {
  const { grid, service, assessment } = report;
  const element = h("div", { id: "ledger" });
  const hasChange = history.ledgers.time.length > 1;
  const mark = () => markChosen(element, (name) => name === store.state.series);
  choosable(element, false, (name) => store.set({ series: store.state.series === name ? "" : name }));
  store.watch(["range"], () => {
    const { range } = store.state;
    const from = timeOf(grid, range.from);
    const to = timeOf(grid, range.to);
    const holdings = ledger?.(range);
    const table = holdings
      ? ledgerTable(holdings, { hasChange, isService: service !== null, leading: assessment.owner })
      : history.collections.time.length > 0 && generationsTable(history, from, to);
    const note = holdings?.note && h("p", { id: "interpolated", class: "muted" }, `The change is ${holdings.note}.`);
    fill(element, table, note, collectionsLine(history, from, to));
    mark();
  });
  store.onChange(["series"], mark);
  return element;
}

export function memory(parts: Memory, store: Store): Child {
  const { report, history, ledger, chart, lanes } = parts;
  const { grid } = report;
  if (!chart) {
    const holdings = ledger?.(wholeRange(grid));
    if (!holdings) return null;
    const table = ledgerTable(holdings, {
      hasChange: false,
      isService: report.service !== null,
      leading: report.assessment.owner,
    });
    const bar = shareBar(holdings.owners, holdings.total.resident);
    return card("memory", "Resident memory", bar, lanes, h("div", { id: "ledger" }, table));
  }
  const title = h("h2");
  const plot = timeline(history, grid, (range: Range) => store.set({ range }));
  store.watch(["series"], () => {
    const shown = chartOfSeries(history, store.state.series) ?? chart;
    title.textContent = shown.title;
    plot.draw(shown);
  });
  store.watch(["range"], () => plot.show(store.state.range));
  const heading = h("div", { class: "title" }, title, rangeFields(grid, store));
  return card("memory", null, h("div", { class: "chart" }, heading, plot.element, lanes), ledgerOfRange(parts, store));
}
