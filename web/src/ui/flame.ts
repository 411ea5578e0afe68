// The flame graph, with its root at the top.

import { type Explorer, PROFILE } from "../model/explorer";
import { type Box, type Shape, layOut, pathTo, totalWidth } from "../model/layout";
import { UNGROUPED, largestItem } from "../model/profile";
import type { Zoom } from "../model/state";
import { copy } from "./clipboard";
import { fill, h, onResize, styled } from "./dom";
import { ROW, nameOf, paint, sumOf } from "./flame-paint";
import { figures, legend } from "./legend";
import { onThemeChange } from "./theme";
import { stackText } from "./ticket";
import { hideTooltip, showTooltip } from "./tooltip";

/** Its height in rows. Further rows scroll. */
const MIN_ROWS = 8;
const MAX_ROWS = 20;
const KEYS = "Arrows move, Enter zooms in, Escape zooms out, and s copies the stack.";

function shapeOf(explorer: Explorer, zoomed: Int32Array): Shape {
  const { all, group, sums, isNoise } = explorer.profile();
  const paths = explorer.paths();
  const widths = new Float64Array(all.length);
  for (const item of all) widths[item] = isNoise[item] ? 0 : sums.weight(item);
  // In a diff, a function that has not changed is found by its size.
  if (explorer.state.isBySize || (zoomed !== all && totalWidth({ widths }, zoomed) === 0)) {
    for (const item of all) widths[item] = Math.max(sums.value(item), sums.before(item));
  }
  const inGroups = (item: number, depth: number) => (depth === 0 ? (group[item] ?? 0) : paths.at(item, depth - 1));
  const frameAt = group[0] === UNGROUPED ? (item: number, depth: number) => paths.at(item, depth) : inGroups;
  return { frameAt, widths, functionCount: explorer.stacks.names.length };
}

function zoomOn({ stacks, state }: Explorer, box: Box): Zoom | null {
  const path = pathTo(box);
  if (path[0] === undefined) return null;
  const group = stacks.kind(path[0]) === "group" ? stacks.name(path[0]) : null;
  const start = state.isInverted ? "leaf" : "root";
  return { group, path: path.slice(group === null ? 0 : 1), start, isFolded: state.isFolded };
}

export class Flame {
  readonly element: HTMLElement;
  private readonly canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": `Flame graph. ${KEYS}` });
  private readonly sheet = h("div", {}, this.canvas);
  private readonly scroller = h("div", { class: "scroller", tabindex: -1 }, this.sheet);
  private readonly status = h("p", { class: "status", "aria-live": "polite" });
  private readonly zoomOut = h("button", { click: () => this.resetZoom() }, "Reset zoom");
  private readonly legend = h("div", { class: "legend" });
  /** The box that the pointer or the keyboard is on. */
  private current: Box | null = null;
  private rows: Box[][] = [];
  /** The width that `rows` were laid out for. */
  private width = 0;
  /** In rows. A zoom leaves it as it is, or the table below would move away under the pointer. */
  private height: number | null = null;

  constructor(private readonly explorer: Explorer) {
    const footer = h("div", { class: "footer" }, this.status, this.zoomOut, this.legend);
    this.element = h("div", { id: "flame" }, this.scroller, footer);
    const shaping = [...PROFILE, "isInverted", "isFolded", "isBySize"] as const;
    explorer.store.onChange([...shaping], () => (this.height = null));
    explorer.watch([...shaping, "zoom"], () => this.update());
    explorer.store.onChange(["search", "isSearchTyped"], () => this.paint());
    onResize(this.sheet, () => {
      if (this.sheet.clientWidth !== this.width) this.update();
    });
    onThemeChange(() => this.paint());
    this.listen();
  }

  private listen() {
    const { canvas } = this;
    this.scroller.addEventListener("scroll", () => this.paint());
    canvas.addEventListener("mousemove", (event) => this.hover(event));
    canvas.addEventListener("mouseleave", () => {
      hideTooltip();
      this.moveTo(null);
    });
    canvas.addEventListener("click", (event) => this.choose(this.boxAt(event)));
    canvas.addEventListener("focus", () => this.moveTo(this.current ?? this.home));
    canvas.addEventListener("blur", () => this.moveTo(null));
    canvas.addEventListener("keydown", (event) => this.press(event));
  }

  /** The first box of what was zoomed in on, or else the root. */
  private get home(): Box | null {
    const zoomed = this.explorer.zoomed();
    const boxes = this.rows.flat();
    const isZoomed = (box: Box) => box.fn === zoomed?.fn && !box.isAboveZoom;
    // A function that calls itself has several boxes on one path.
    const onPath =
      zoomed?.zoom.start === "anywhere" ? [] : boxes.filter((box) => box.depth >= (zoomed?.zoom.path.length ?? 0));
    return onPath.find(isZoomed) ?? boxes.find(isZoomed) ?? boxes[0] ?? null;
  }

  update(): void {
    const { explorer } = this;
    this.width = this.sheet.clientWidth;
    // It is not on the page yet, or hidden.
    if (this.width === 0) return;
    const { all } = explorer.profile();
    const zoomed = explorer.zoomed()?.items ?? all;
    this.rows = layOut(shapeOf(explorer, zoomed), all, zoomed, this.width);
    this.height ??= Math.min(Math.max(this.rows.length, MIN_ROWS), MAX_ROWS);
    styled(this.element, {
      "--all": `${Math.max(this.rows.length, this.height) * ROW}px`,
      "--most": `${this.height * ROW}px`,
    });
    this.zoomOut.hidden = explorer.state.zoom === null;
    fill(this.legend, ...legend(explorer, this.rows));
    const { home } = this;
    // With some of its callees in sight.
    this.scroller.scrollTop = ((home?.depth ?? 0) + 4 - this.height) * ROW;
    this.moveTo(document.activeElement === this.canvas ? home : null);
  }

  private paint() {
    const { rows, current } = this;
    if (this.explorer.isShown) paint(this.canvas, this.explorer, { rows, current, scroll: this.scroller.scrollTop });
  }

  private hint(): string {
    const { explorer } = this;
    if (this.rows.length > 1) {
      return explorer.state.zoom
        ? "The frame that was zoomed in on has nothing here."
        : `Click a frame to zoom. ${KEYS}`;
    }
    if (explorer.isDiff) return "No stack changed by more than sampling noise.";
    return explorer.profile().older.value > 0
      ? "All of it is from before the attach."
      : "Nothing here. Try another metric, range or filter.";
  }

  private moveTo(box: Box | null) {
    const { explorer } = this;
    if (!explorer.isShown) return;
    this.current = box;
    const zoomed = explorer.zoomed();
    const shown = box ?? zoomed;
    const sum = shown && sumOf(explorer, shown.items);
    if (shown && sum) fill(this.status, h("strong", {}, nameOf(explorer, shown.fn)), " ", figures(explorer, sum));
    else fill(this.status, this.hint());
    this.status.dataset.value = String(sum?.change ?? "");
    this.paint();
  }

  private boxAt({ offsetX: x, offsetY: y }: MouseEvent): Box | null {
    const row = this.rows[Math.floor((y + this.scroller.scrollTop) / ROW)];
    return row?.find(({ left, width }) => x >= left && x < left + width) ?? null;
  }

  private hover(event: MouseEvent) {
    const box = this.boxAt(event);
    if (box !== this.current) this.moveTo(box);
    this.canvas.style.cursor = box ? "pointer" : "";
    if (!box) {
      hideTooltip();
      return;
    }
    const { explorer } = this;
    const module = h("div", { class: "muted" }, explorer.stacks.module(box.fn));
    const name = h("strong", {}, nameOf(explorer, box.fn));
    showTooltip(event.clientX, event.clientY, name, module, figures(explorer, sumOf(explorer, box.items)));
  }

  private choose(box: Box | null) {
    hideTooltip();
    if (box) this.explorer.store.set({ zoom: zoomOn(this.explorer, box) });
  }

  private resetZoom() {
    this.canvas.focus({ preventScroll: true });
    this.explorer.store.set({ zoom: null });
  }

  private copyStack({ items }: Box) {
    const profile = this.explorer.profile();
    const stack = profile.stack[largestItem(profile, items)];
    if (stack !== undefined) void copy("this frame's largest stack", stackText(this.explorer.stacks, stack));
  }

  private stepTo(box: Box | null | undefined) {
    if (!box) return;
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = Math.min(Math.max(scrollTop, (box.depth + 1) * ROW - clientHeight), box.depth * ROW);
    this.moveTo(box);
  }

  private press(event: KeyboardEvent) {
    const box = this.current ?? this.home;
    // Alt with an arrow is the browser's Back or Forward.
    if (!box || event.altKey || event.ctrlKey || event.metaKey) return;
    const row = this.rows[box.depth] ?? [];
    const actions: Partial<Record<string, () => void>> = {
      ArrowUp: () => this.stepTo(box.parent),
      ArrowDown: () => this.stepTo(this.rows[box.depth + 1]?.find(({ parent }) => parent === box)),
      ArrowLeft: () => this.stepTo(row[row.indexOf(box) - 1]),
      ArrowRight: () => this.stepTo(row[row.indexOf(box) + 1]),
      Enter: () => this.choose(box),
      Escape: () => {
        this.resetZoom();
        this.stepTo(this.home);
      },
      s: () => this.copyStack(box),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
