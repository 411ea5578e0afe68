// The flame graph, with its root at the top.

import { type Explorer, PROFILE } from "../model/explorer";
import type { Item } from "../model/profile";
import { type Box, ROOT, TreeNode, frameFinder, layOut } from "../model/tree";
import { fill, h, onResize, styled } from "./dom";
import { ROW, nameOf, paint } from "./flame-paint";
import { figures, legend } from "./legend";
import { onThemeChange } from "./theme";
import { hideTooltip, showTooltip } from "./tooltip";

/** Further rows scroll. */
const MAX_ROWS = 22;
const KEYS = "Arrow keys move, Enter zooms in and Escape zooms out.";

export class Flame {
  readonly element: HTMLElement;
  private readonly canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": `Flame graph. ${KEYS}` });
  private readonly sheet = h("div", {}, this.canvas);
  private readonly scroller = h("div", { class: "scroller" }, this.sheet);
  private readonly status = h("p", { class: "status", "aria-live": "polite" });
  private readonly zoomOut = h("button", { click: () => this.zoomTo(this.root) }, "Reset zoom");
  private readonly legend = h("div", { class: "legend" });
  private root: TreeNode;
  private zoom: TreeNode;
  private current: TreeNode | null = null;
  private rows: Box[][] = [];

  constructor(private readonly explorer: Explorer) {
    this.zoom = this.root = this.tree();
    const footer = h("div", { class: "footer" }, this.status, this.zoomOut, this.legend);
    this.element = h("div", { id: "flame" }, this.scroller, footer);
    explorer.onChange([...PROFILE, "isInverted", "isFolded", "isBySize"], () => {
      this.root = this.tree();
      this.current = null;
      this.zoomTo(this.root.follow(this.zoom));
    });
    explorer.onChange(["search"], () => this.paint());
    onResize(this.sheet, () => this.zoomTo(this.zoom));
    onThemeChange(() => this.paint());
    this.listen();
  }

  private tree(): TreeNode {
    const { stacks, profile, state } = this.explorer;
    const change = (item: Item) => (item.isNoise ? 0 : Math.abs(item.change));
    const widthOf = state.isBySize ? (item: Item) => Math.max(item.value, item.before) : change;
    return TreeNode.of(profile.items, { frameAt: frameFinder(stacks, state.isFolded, state.isInverted), widthOf });
  }

  private listen() {
    const { canvas } = this;
    this.scroller.addEventListener("scroll", () => this.paint());
    canvas.addEventListener("mousemove", (event) => this.hover(event));
    canvas.addEventListener("mouseleave", () => {
      hideTooltip();
      this.moveTo(null);
    });
    canvas.addEventListener("click", (event) => this.choose(this.nodeAt(event)));
    canvas.addEventListener("focus", () => this.moveTo(this.current ?? this.zoom));
    canvas.addEventListener("blur", () => this.moveTo(null));
    canvas.addEventListener("keydown", (event) => this.press(event));
  }

  private zoomTo(node: TreeNode) {
    this.zoom = node;
    this.rows = layOut(node, this.sheet.clientWidth);
    styled(this.element, { "--all": `${this.rows.length * ROW}px`, "--most": `${MAX_ROWS * ROW}px` });
    this.zoomOut.hidden = node === this.root;
    fill(this.legend, ...legend(this.explorer, this.rows));
    this.moveTo(this.current);
    return node;
  }

  private paint() {
    const { rows, zoom, current } = this;
    paint(this.canvas, this.explorer, { rows, zoom, current, scroll: this.scroller.scrollTop });
  }

  private moveTo(node: TreeNode | null) {
    this.current = node;
    const shown = node ?? (this.zoom === this.root ? null : this.zoom);
    const empty = this.explorer.isDiff
      ? "No stack changed by more than sampling noise."
      : "Nothing here. Try another metric, range or filter.";
    if (shown) fill(this.status, h("strong", {}, nameOf(this.explorer, shown)), " ", figures(this.explorer, shown.sum));
    else fill(this.status, this.root.width > 0 ? `Click a frame to zoom. ${KEYS}` : empty);
    this.status.dataset.value = String(shown?.sum.change ?? "");
    this.paint();
  }

  private nodeAt({ offsetX: x, offsetY: y }: MouseEvent): TreeNode | null {
    const row = this.rows[Math.floor((y + this.scroller.scrollTop) / ROW)];
    return row?.find(({ left, width }) => x >= left && x < left + width)?.node ?? null;
  }

  private hover(event: MouseEvent) {
    const node = this.nodeAt(event);
    if (node !== this.current) this.moveTo(node);
    this.canvas.style.cursor = node ? "pointer" : "";
    if (!node) {
      hideTooltip();
      return;
    }
    const { explorer } = this;
    const module = h("div", { class: "muted" }, explorer.stacks.module(node.fn));
    const name = h("strong", {}, nameOf(explorer, node));
    showTooltip(event.clientX, event.clientY, name, module, figures(explorer, node.sum));
  }

  private choose(node: TreeNode | null) {
    if (node && node.fn !== ROOT) this.explorer.set({ selected: node.fn });
    return node && this.zoomTo(node);
  }

  private press(event: KeyboardEvent) {
    const node = this.current ?? this.zoom;
    const row = this.rows[node.depth] ?? [];
    const beside = (step: number) => row[row.findIndex((box) => box.node === node) + step]?.node;
    const moves: Partial<Record<string, () => TreeNode | null | undefined>> = {
      ArrowUp: () => node.parent,
      ArrowDown: () => this.rows[node.depth + 1]?.find((box) => box.node.parent === node)?.node,
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      Enter: () => this.choose(node),
      Escape: () => this.zoomTo(this.root),
    };
    const move = moves[event.key];
    if (!move) return;
    event.preventDefault();
    const next = move() ?? node;
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = Math.min(Math.max(scrollTop, (next.depth + 1) * ROW - clientHeight), next.depth * ROW);
    this.moveTo(next);
  }
}
