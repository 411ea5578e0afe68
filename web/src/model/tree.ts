// The flame graph's tree. A node works out its children when they are first needed, so the many that are too narrow
// to see cost nothing.

import type { Item } from "./profile";
import type { Stacks } from "./stacks";
import { type Sum, entry, total } from "./sum";

export const ROOT = -1;

export interface Shape {
  /** An item's function at a depth, counted from 0. */
  frameAt(item: Item, depth: number): number | undefined;
  widthOf(item: Item): number;
}

export function frameFinder(stacks: Stacks, isFolded: boolean, isInverted: boolean): Shape["frameAt"] {
  return (item, depth) => {
    if (item.group !== null && depth-- === 0) return item.group;
    const path = isFolded ? stacks.foldedPath(item.stack) : item.path;
    return depth < path.length ? path[isInverted ? path.length - 1 - depth : depth] : undefined;
  };
}

export class TreeNode {
  width = 0;
  readonly depth: number;
  private readonly items: Item[] = [];
  private knownSum: Sum | undefined;
  private known: TreeNode[] | undefined;

  private constructor(
    readonly fn: number,
    readonly parent: TreeNode | null,
    private readonly shape: Shape,
  ) {
    this.depth = parent ? parent.depth + 1 : 0;
  }

  static of(items: Item[], shape: Shape): TreeNode {
    const root = new TreeNode(ROOT, null, shape);
    for (const item of items) root.take(item);
    return root;
  }

  private take(item: Item) {
    this.width += this.shape.widthOf(item);
    this.items.push(item);
  }

  get sum(): Sum {
    return (this.knownSum ??= this.parent?.items.length === this.items.length ? this.parent.sum : total(this.items));
  }

  /** The widest first. */
  get children(): TreeNode[] {
    if (this.known) return this.known;
    const children = new Map<number, TreeNode>();
    let last: TreeNode | undefined;
    for (const item of this.items) {
      const fn = this.shape.frameAt(item, this.depth);
      if (fn === undefined) continue;
      if (last?.fn !== fn) last = entry(children, fn, () => new TreeNode(fn, this, this.shape));
      last.take(item);
    }
    const visible = [...children.values()].filter((child) => child.width > 0);
    return (this.known = visible.sort((one, other) => other.width - one.width || one.fn - other.fn));
  }

  /** From the root to this node. */
  get lineage(): TreeNode[] {
    const nodes: TreeNode[] = [this];
    for (let node = this.parent; node; node = node.parent) nodes.push(node);
    return nodes.reverse();
  }

  /** The deepest node on the way that `other` took in another tree. */
  follow(other: TreeNode): TreeNode {
    let found: TreeNode | undefined;
    for (const { fn } of other.lineage.slice(1)) {
      const next: TreeNode | undefined = (found ?? this).children.find((child) => child.fn === fn);
      if (!next) break;
      found = next;
    }
    return found ?? this;
  }
}

export interface Box {
  node: TreeNode;
  left: number;
  width: number;
  /** Where its children lie that are each too narrow for a box. */
  crumbs?: { left: number; width: number };
}

/** The boxes of at least a pixel, row by row and from left to right, with `zoom` at the whole width. */
export function layOut(zoom: TreeNode, width: number): Box[][] {
  const rows: Box[][] = zoom.lineage.map((node) => [{ node, left: 0, width }]);
  const scale = width / zoom.width;
  for (;;) {
    const row: Box[] = [];
    for (const parent of rows.at(-1) ?? []) {
      let [left, rest] = [parent.left, 0];
      for (const node of parent.node.children) {
        const width = node.width * scale;
        if (width >= 1) {
          row.push({ node, left, width });
          left += width;
        } else {
          rest += width;
        }
      }
      if (rest >= 1) parent.crumbs = { left, width: rest };
    }
    if (row.length === 0) return rows.at(-1)?.some((box) => box.crumbs) ? [...rows, row] : rows;
    rows.push(row);
  }
}
