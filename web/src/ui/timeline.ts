// The stacked chart, on which a range is dragged.

import uPlot from "uplot";
import type { Grid } from "../data/report";
import { type History, type Layer, highest } from "../model/history";
import { type Range, isWhole, snap, timeOf, wholeRange } from "../model/range";
import { h, onResize, swatch } from "./dom";
import { moment } from "./format";
import { GC_LANE, drawCollections, drawLimit, limitInSight } from "./marks";
import { colour, font, onThemeChange } from "./theme";
import { hideTooltip, showTooltip } from "./tooltip";

export interface Chart {
  title: string;
  times: Float64Array;
  /** From the bottom up. */
  layers: Layer[];
  unit: (value: number) => string;
  isBytes: boolean;
  /** Whether the cgroup's limit belongs on it. */
  hasLimit?: boolean;
}

const TIME_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];
const powers = (base: number, length: number) => Array.from({ length }, (_, power) => base ** power);
const DAY_STEPS = powers(2, 20).map((days) => days * 86_400);
const BYTE_STEPS = powers(1024, 7).flatMap((unit) => [1, 2, 5, 10, 25, 50, 100, 250, 500].map((n) => n * unit));

function axis(write: (value: number) => string, more: uPlot.Axis): uPlot.Axis {
  return {
    font: font(11),
    stroke: () => colour("muted"),
    grid: { stroke: () => colour("line"), width: 1 },
    ticks: { show: false },
    values: (_, values) => values.map(write),
    ...more,
  };
}

function tooltip(plot: uPlot, chart: Chart) {
  const { idx: index, left = -1, top = -1 } = plot.cursor;
  if (typeof index !== "number" || left < 0) {
    hideTooltip();
    return;
  }
  const row = (value: number, ...name: (Node | string)[]) =>
    h("tr", {}, h("td", {}, ...name), h("td", { class: "number" }, chart.unit(value)));
  const all = chart.layers.reduce((sum, { values }) => sum + (values[index] ?? 0), 0);
  const layers = chart.layers.toReversed().map(({ name, values }) => row(values[index] ?? 0, swatch(name), name));
  const title = row(all, h("strong", {}, `at ${moment(chart.times[index] ?? 0)}`));
  const box = plot.over.getBoundingClientRect();
  showTooltip(box.left + left, box.top + top, h("table", {}, title, ...layers));
}

function plotOf(element: HTMLElement, chart: Chart, history: History, grid: Grid, choose: (range: Range) => void) {
  let below: Float64Array = new Float64Array(chart.times.length);
  const tops = chart.layers.map(({ values }) => (below = below.map((sum, index) => sum + (values[index] ?? 0))));
  const limit = chart.hasLimit ? limitInSight(history, highest(below)) : 0;
  const ceiling = Math.max(highest(below), limit, 1) * 1.06;
  const area = ({ name }: Layer): uPlot.Series => ({ fill: () => colour(name), width: 0, points: { show: false } });
  const dragged = (plot: uPlot) => {
    const { left, width } = plot.select;
    if (width > 0) choose(snap(grid, plot.posToVal(left, "x"), plot.posToVal(left + width, "x")));
    // The chart's own selection lasts only for the drag.
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
  };
  const options: uPlot.Options = {
    width: element.clientWidth || 600,
    height: element.clientHeight || 188,
    padding: [history.collections.time.length > 0 ? GC_LANE : 8, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 3 }, bind: { dblclick: () => null } },
    scales: { x: { time: false, range: [grid.start, grid.end] }, y: { range: [0, ceiling] } },
    axes: [
      axis(moment, { incrs: [...TIME_STEPS, ...DAY_STEPS], space: 64, size: 24, grid: { show: false } }),
      axis((value) => chart.unit(value).replace(".0 ", " "), { size: 62, ...(chart.isBytes && { incrs: BYTE_STEPS }) }),
    ],
    // The tallest is painted first, and each lower one over it.
    series: [{}, ...chart.layers.toReversed().map(area)],
    hooks: {
      draw: [
        ...(chart.hasLimit ? [(plot: uPlot) => drawLimit(plot, history)] : []),
        (plot) => drawCollections(plot, history),
      ],
      setCursor: [(plot) => tooltip(plot, chart)],
      setSelect: [dragged],
    },
  };
  const plot = new uPlot(options, [chart.times, ...tops.toReversed()], element);
  plot.over.addEventListener("dblclick", () => choose(wholeRange(grid)));
  return plot;
}

/** Returns the element, a function that draws a chart in it, and one that shows a range. */
export function timeline(history: History, grid: Grid, choose: (range: Range) => void) {
  const element = h("div", { id: "timeline", role: "img" });
  const chosen = h("div", { class: "window", hidden: true });
  let plot: uPlot | undefined;
  function draw(chart: Chart) {
    plot?.destroy();
    plot = plotOf(element, chart, history, grid, choose);
    plot.over.append(chosen);
    element.ariaLabel = `${chart.title} over time`;
  }
  function show(range: Range) {
    const share = (edge: number | null) => (100 * (timeOf(grid, edge) - grid.start)) / (grid.end - grid.start);
    chosen.hidden = isWhole(grid, range);
    chosen.style.inset = `0 ${100 - share(range.to)}% 0 ${share(range.from)}%`;
  }
  onResize(element, () => plot?.setSize({ width: element.clientWidth, height: element.clientHeight }));
  onThemeChange(() => plot?.redraw(false));
  return { element, draw, show };
}
