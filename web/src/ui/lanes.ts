// The program's spans and events under the timeline, in a lane for each name.

import type { Columns } from "../data/load";
import type { Grid, LaneData, LanesData, Pair } from "../data/report";
import type { Explorer } from "../model/explorer";
import { highest } from "../model/history";
import { type Child, h, onResize } from "./dom";
import { duration, plural } from "./format";
import { colour, onThemeChange } from "./theme";
import { hideTooltip, showTooltip } from "./tooltip";

/** The others are folded away. */
const FIRST_LANES = 5;
/** How many pixels from a mark the pointer may be. */
const REACH = 4;

type Lane = ReturnType<typeof readLane>;

function readLane(lane: LaneData, columns: Columns) {
  const seconds = (key: "start" | "end" | "longest") =>
    columns.numbers(lane[key]).map((nanoseconds) => nanoseconds / 1e9);
  const times = { start: seconds("start"), end: seconds("end"), longest: seconds("longest") };
  return { ...lane, ...times, count: columns.numbers(lane.count), isPartial: columns.indexes(lane.isPartial) };
}

/** The mark at `time`, or the nearest within `reach` seconds. Of several, the one that began last. */
function markAt({ start, end }: Lane, time: number, reach: number): number | null {
  let [found, nearest]: [number | null, number] = [null, reach];
  for (const [index, from] of start.entries()) {
    const distance = Math.max(from - time, time - (end[index] ?? 0), 0);
    if (distance <= nearest) [found, nearest] = [index, distance];
  }
  return found;
}

function describe(lane: Lane, mark: number): Child[] {
  const number = lane.count[mark] ?? 1;
  const length = `${lane.isPartial[mark] ? "at least " : ""}${duration(lane.longest[mark] ?? 0)}`;
  const one = lane.isSpan ? `, for ${length}` : "";
  const many = lane.isSpan
    ? `${plural(number, "span")}, the longest ${length}`
    : `${plural(number, "event")}, the first`;
  const when = `at ${(lane.start[mark] ?? 0).toFixed(3)} s${number > 1 ? `: ${many}` : one}`;
  const rows = (lane.labels[mark] ?? []).map(([key, value]) =>
    h("tr", {}, h("td", { class: "muted" }, key), h("td", {}, value)),
  );
  return [h("strong", {}, `${lane.provider}/${lane.name}`), h("div", {}, when), h("table", {}, ...rows)];
}

function track(lane: Lane, grid: Grid): HTMLElement {
  const canvas = h("canvas", { role: "img", "aria-label": `${lane.name} over time` });
  const length = grid.end - grid.start;
  function paint() {
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    const context = canvas.getContext("2d");
    if (!context) return;
    const x = (time: number) => Math.round(((time - grid.start) / length) * (canvas.width - devicePixelRatio));
    context.fillStyle = colour(lane.isSpan ? "span" : "event");
    lane.start.forEach((from, index) => {
      // A pixel's gap keeps apart spans that follow each other closely.
      const width = Math.max(x(lane.end[index] ?? 0) - x(from) - 1, 1.5 * devicePixelRatio);
      context.fillRect(x(from), 0, width, canvas.height);
    });
  }
  canvas.addEventListener("pointermove", ({ offsetX, clientX, clientY }) => {
    const perPixel = length / canvas.clientWidth;
    const mark = markAt(lane, grid.start + offsetX * perPixel, REACH * perPixel);
    if (mark === null) hideTooltip();
    else showTooltip(clientX, clientY, ...describe(lane, mark));
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  onResize(canvas, paint);
  onThemeChange(paint);
  return canvas;
}

/** A lane's name keeps only its samples, or lets the others back. */
function nameButton(lane: Lane, explorer: Explorer | null): HTMLElement {
  if (!explorer || !lane.isSpan) return h("strong", {}, lane.name);
  const { store } = explorer;
  const filter: Pair = ["span", lane.name];
  const click = () => store.toggleFilter(filter);
  const button = h("button", { class: "link", title: "Show only the samples in this span", click }, lane.name);
  store.watch(["filters"], () => (button.ariaPressed = String(store.hasFilter(filter))));
  return button;
}

export function lanes({ shown, omitted }: LanesData, columns: Columns, grid: Grid, explorer: Explorer | null): Child {
  const rows = shown.map((data) => {
    const lane = readLane(data, columns);
    const number = lane.count.reduce((sum, one) => sum + one, 0);
    const summary = lane.isSpan
      ? `${plural(number, "span")}, up to ${duration(highest(lane.longest))}`
      : plural(number, "event");
    const caption = h("div", {}, nameButton(lane, explorer), h("span", { class: "muted" }, summary));
    return h("div", { class: "lane" }, caption, track(lane, grid));
  });
  const rest = [...rows.slice(FIRST_LANES), omitted > 0 && h("p", { class: "muted" }, `${omitted} more are left out.`)];
  const more = h("details", {}, h("summary", {}, `${rows.length - FIRST_LANES + omitted} more`), ...rest);
  return rows.length > 0 && h("div", { id: "lanes" }, ...rows.slice(0, FIRST_LANES), rows.length > FIRST_LANES && more);
}
