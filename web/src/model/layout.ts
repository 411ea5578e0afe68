// Lays the flame graph out, with the root at the top. Frames that are too narrow to see get no box, so they cost little.

import { END } from "./paths";
import { select } from "./profile";

/** The function of the box that stands for all. */
export const ROOT = -1;

export interface Shape {
  /** An item's function at a depth, counted from 0 below the root, or `END`. */
  frameAt(item: number, depth: number): number;
  /** For each item. */
  widths: Float64Array;
  /** Every function's number is below this. */
  functionCount: number;
}

export interface Box {
  fn: number;
  parent: Box | null;
  depth: number;
  left: number;
  width: number;
  items: Int32Array;
  /** Whether it also has items outside the zoom, and so is not to scale. */
  isAboveZoom: boolean;
  /** Where its children lie that are each too narrow for a box. */
  crumbs?: { left: number; width: number };
}

/** The functions from below the root to this box. */
export function pathTo(box: Box): number[] {
  const path = [];
  for (let step = box; step.parent; step = step.parent) path.push(step.fn);
  return path.reverse();
}

export function totalWidth({ widths }: Pick<Shape, "widths">, items: Int32Array): number {
  let total = 0;
  for (const item of items) total += widths[item] ?? 0;
  return total;
}

/** Splits the items of one box after another by their next frame. */
class Splitter {
  /** By function, and all 0 between two boxes. */
  private readonly widths: Float64Array;
  private readonly counts: Int32Array;
  /** By function, the items of its latest box. */
  private readonly lists: (Int32Array | undefined)[];
  /** The next frame of each of the box's items. */
  private readonly frames: Int32Array;

  /** `scale` is the pixels for one unit of width. */
  constructor(
    private readonly shape: Shape,
    private readonly scale: number,
  ) {
    this.widths = new Float64Array(shape.functionCount);
    this.counts = new Int32Array(shape.functionCount);
    this.lists = new Array<undefined>(shape.functionCount).fill(undefined);
    this.frames = new Int32Array(shape.widths.length);
  }

  /** The boxes of at least a pixel below `parent`, the widest first. */
  children(parent: Box, items: Int32Array): Box[] {
    const { widths, counts, scale } = this;
    const seen = this.measure(items, parent.depth);
    const pixels = (fn: number) => (widths[fn] ?? 0) * scale;
    const wide = seen.filter((fn) => pixels(fn) >= 1).sort((one, other) => pixels(other) - pixels(one) || one - other);
    let { left } = parent;
    const boxes = wide.map((fn): Box => {
      const width = pixels(fn);
      const own = counts[fn] === items.length ? items : new Int32Array(counts[fn] ?? 0);
      left += width;
      return { fn, parent, depth: parent.depth + 1, left: left - width, width, items: own, isAboveZoom: false };
    });
    let rest = 0;
    for (const fn of seen) {
      if (pixels(fn) < 1) rest += pixels(fn);
      widths[fn] = counts[fn] = 0;
    }
    if (rest >= 1) parent.crumbs = { left, width: rest };
    if (boxes[0] && boxes[0].items !== items) this.distribute(items, boxes);
    return boxes;
  }

  /** Fills in the widths, the counts and the frames, and returns the functions that occur. */
  private measure(items: Int32Array, depth: number): number[] {
    const { shape, widths, counts, frames } = this;
    const seen = [];
    for (let index = 0; index < items.length; index++) {
      const item = items[index] ?? 0;
      const fn = shape.frameAt(item, depth);
      frames[index] = fn;
      if (fn === END) continue;
      if (counts[fn] === 0) seen.push(fn);
      counts[fn] = (counts[fn] ?? 0) + 1;
      widths[fn] = (widths[fn] ?? 0) + (shape.widths[item] ?? 0);
    }
    return seen;
  }

  private distribute(items: Int32Array, boxes: Box[]) {
    const { counts, frames, lists } = this;
    for (const box of boxes) {
      counts[box.fn] = box.items.length;
      lists[box.fn] = box.items;
    }
    // Each list is filled from its end, which brings its count back to 0.
    for (let index = items.length - 1; index >= 0; index--) {
      const fn = frames[index] ?? END;
      const room = fn === END ? 0 : (counts[fn] ?? 0);
      const list = room > 0 ? lists[fn] : undefined;
      if (!list) continue;
      list[room - 1] = items[index] ?? 0;
      counts[fn] = room - 1;
    }
  }
}

/** One box of the whole width for each frame that all of `zoomed` begin with. These have all their items. */
function sharedBoxes(shape: Shape, root: Box, zoomed: Int32Array): Box[] {
  const boxes = [root];
  for (let parent = root; parent.isAboveZoom;) {
    const { depth } = parent;
    const fn = shape.frameAt(zoomed[0] ?? 0, depth);
    const hasIt = (item: number) => shape.frameAt(item, depth) === fn;
    if (fn === END || !zoomed.every(hasIt)) break;
    const items = select(parent.items, hasIt);
    parent = { ...parent, fn, parent, depth: depth + 1, items, isAboveZoom: items.length > zoomed.length };
    boxes.push(parent);
  }
  return boxes;
}

/** The boxes row by row and from left to right, with the items `zoomed` at the whole `width`. */
export function layOut(shape: Shape, all: Int32Array, zoomed: Int32Array, width: number): Box[][] {
  const root = {
    fn: ROOT,
    parent: null,
    depth: 0,
    left: 0,
    width,
    items: all,
    isAboveZoom: zoomed.length < all.length,
  };
  const rows = sharedBoxes(shape, root, zoomed).map((box) => [box]);
  const splitter = new Splitter(shape, width / (totalWidth(shape, zoomed) || 1));
  for (;;) {
    const parents = rows.at(-1) ?? [];
    const row = parents.flatMap((box) => splitter.children(box, box.isAboveZoom ? zoomed : box.items));
    if (row.length === 0) return parents.some((box) => box.crumbs) ? [...rows, row] : rows;
    rows.push(row);
  }
}
