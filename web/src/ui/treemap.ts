// The heaps as rectangles: one for each owner, and in it one for each type.

import { type HierarchyRectangularNode, hierarchy, treemap } from "d3-hierarchy";
import { type TypeSum, sumOf } from "../model/contents";
import { entry } from "../model/memo";
import type { Store } from "../model/state";
import { type Child, fill, h, onResize, styled } from "./dom";
import { percent, plural, signed, size } from "./format";
import { choosable, markChosen } from "./rows";
import { hideTooltip, showTooltip } from "./tooltip";

/** Pixels for an owner's name. */
const HEADER = 21;
/** The types that would get fewer square pixels than this share one rectangle. */
const SMALLEST = 400;
/** About the width of one, in pixels. */
const CHARACTER = 7;
const DIRECTIONS: Partial<Record<string, [number, number]>> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

interface Part {
  owner: string;
  name: string;
  bytes: number;
  type?: TypeSum;
  children?: Part[];
}

type Rectangle = HierarchyRectangularNode<Part>;

/** `least` is the bytes that earn a type its own rectangle. */
function byOwner(types: TypeSum[], least: number): Part[] {
  const owners = new Map<string, TypeSum[]>();
  for (const type of types.filter(({ bytes }) => bytes > 0)) entry(owners, type.owner, () => []).push(type);
  const parts = [...owners].map(([owner, own]) => {
    const children = own.filter(({ bytes }) => bytes >= least).map((type): Part => ({ ...type, type }));
    const rest = own.slice(children.length);
    if (rest.length > 0) children.push({ owner, name: plural(rest.length, "smaller type"), bytes: sumOf(rest).bytes });
    return { owner, name: owner, bytes: sumOf(own).bytes, children };
  });
  return parts.sort((one, other) => other.bytes - one.bytes);
}

function layOut(types: TypeSum[], width: number, height: number): Rectangle[] {
  const { bytes } = sumOf(types);
  const all: Part = { owner: "", name: "", bytes, children: byOwner(types, (bytes * SMALLEST) / (width * height)) };
  const layout = treemap<Part>()
    .size([width, height])
    .round(true)
    .paddingInner(({ depth }) => (depth === 0 ? 6 : 2))
    .paddingTop(({ depth }) => (depth === 1 ? HEADER : 0));
  const root = layout(hierarchy(all).sum((part) => (part.children ? 0 : part.bytes)));
  return (root.children ?? []).flatMap((owner) => [owner, ...(owner.children ?? [])]);
}

function figuresOf({ bytes, type }: Part): string {
  const change = type?.change ? signed(type.change, size) : "";
  return [size(bytes), change, type?.lost ? `${size(type.lost)} lost` : ""].filter(Boolean).join(" \u00b7 ");
}

/** As much as fits: first the namespaces go, and then the change. */
function caption(part: Part, width: number, height: number): Child[] {
  const room = (width - 12) / CHARACTER;
  // The number of the smaller types would pass for a name.
  const least = part.type || part.children ? 5 : 12;
  if (room < least || height < HEADER - 2) return [];
  const name = part.name.length > room ? part.name.replace(/\b(?:\w{1,40}(?:\.|::)){1,12}(?=[A-Z])/g, "") : part.name;
  // An owner's figures are beside its name, and a type's are below.
  const left = part.children ? room - name.length - 1 : room * Number(height >= 38);
  const figures = [figuresOf(part), size(part.bytes)].find((text) => text.length <= left + 1);
  return [h("strong", {}, name), figures && h("span", {}, figures)];
}

function tile({ data: part, x0, y0, x1, y1 }: Rectangle, total: number): HTMLElement {
  const { owner, name, type, children } = part;
  const height = children ? Math.min(HEADER - 2, y1 - y0) : y1 - y0;
  const pointermove = (event: Event) => {
    if (!(event instanceof PointerEvent)) return;
    const share = h("div", { class: "muted" }, `${percent(part.bytes, total)} of what is shown, in ${owner}`);
    showTooltip(event.clientX, event.clientY, h("strong", {}, name), h("div", {}, figuresOf(part)), share);
  };
  const element = h(
    "div",
    {
      class: children ? "owner" : type ? "tile" : "tile rest",
      role: type || children ? "button" : "img",
      "data-key": children ? owner : type?.index,
      "data-value": part.bytes,
      "aria-label": `${name}: ${figuresOf(part)}`,
      pointermove,
      pointerleave: hideTooltip,
    },
    ...caption(part, x1 - x0, height),
  );
  return styled(element, {
    left: `${x0}px`,
    top: `${y0}px`,
    width: `${x1 - x0}px`,
    height: `${height}px`,
    "--lines": String(x1 - x0 < 90 ? 1 : Math.min(Math.max(Math.floor((height - 24) / 16), 1), 3)),
    "--owner": `var(--${owner}, var(--unknown))`,
    "--grown": `${(100 * Math.min(Math.max(type?.change ?? 0, 0), part.bytes)) / part.bytes}%`,
  });
}

/** The nearest of `others` in a direction. One that is off to the side counts as further away. */
function neighbour(from: Element, others: HTMLElement[], [across, down]: [number, number]): HTMLElement | undefined {
  const start = from.getBoundingClientRect();
  const distances = others.map((other) => {
    const { left, right, top, bottom } = other.getBoundingClientRect();
    const horizontal = Math.max(left - start.right, start.left - right);
    const vertical = Math.max(top - start.bottom, start.top - bottom);
    const [ahead, aside] = across ? [horizontal, vertical] : [vertical, horizontal];
    const isAhead = ahead >= 0 && across * (left - start.left) + down * (top - start.top) > 0;
    return { other, distance: isAhead ? ahead + (aside >= 0 ? 50 + 3 * aside : 0) : Infinity };
  });
  return distances.filter(({ distance }) => distance < Infinity).sort((one, other) => one.distance - other.distance)[0]
    ?.other;
}

export class Treemap {
  readonly element = h("div", { id: "treemap", role: "group", "aria-label": "Treemap. Arrow keys move." });
  private types: TypeSum[] = [];
  private selected: number | undefined;
  private width = 0;

  constructor(private readonly store: Store) {
    // In the capturing phase, so that arrows go by place and not by order.
    this.element.addEventListener("keydown", (event) => this.press(event), true);
    choosable(this.element, false, (key) => this.choose(key));
    onResize(this.element, () => {
      if (this.element.clientWidth !== this.width) this.draw();
    });
  }

  show(types: TypeSum[], selected: number | undefined): void {
    const isNew = types !== this.types;
    this.types = types;
    this.selected = selected;
    if (isNew) this.draw();
    else this.mark();
  }

  private choose(key: string) {
    const isOwner = Number.isNaN(Number(key));
    this.store.set(isOwner ? { owner: this.store.state.owner === key ? "" : key } : { type: Number(key) });
  }

  private mark() {
    markChosen(this.element, (key) => Number(key) === this.selected);
  }

  draw(): void {
    const { element } = this;
    this.width = element.clientWidth;
    if (this.width === 0) return;
    hideTooltip();
    const hadFocus = element.contains(document.activeElement);
    const total = sumOf(this.types).bytes;
    const tiles = layOut(this.types, this.width, element.clientHeight).map((rectangle) => tile(rectangle, total));
    element.replaceChildren(...tiles);
    if (tiles.length === 0) fill(element, h("p", { class: "muted" }, "Nothing here."));
    this.mark();
    if (hadFocus) element.querySelector<HTMLElement>("[tabindex='0']")?.focus({ preventScroll: true });
  }

  private press(event: KeyboardEvent) {
    const direction = DIRECTIONS[event.key];
    if (event.key === "Escape") this.store.set({ owner: "", holder: null });
    if (!direction || !(event.target instanceof Element) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    const next = neighbour(event.target, [...this.element.querySelectorAll<HTMLElement>("[data-key]")], direction);
    next?.focus();
    if (next?.classList.contains("tile")) this.store.set({ type: Number(next.dataset.key) }, "run");
  }
}
