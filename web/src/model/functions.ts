// A profile, function by function. Folding changes who is charged for a stack, and no total.

import type { Item, Profile } from "./profile";
import type { Stacks } from "./stacks";
import { Sum, entry, newSum } from "./sum";

export class FunctionRow {
  /** The stacks that it is charged for. */
  readonly own = new Sum();
  /** The stacks that pass through it, each once however often it recurs. */
  readonly total = new Sum();
  lastItem: Item | undefined;

  constructor(readonly fn: number) {}
}

export function functionRows(stacks: Stacks, profile: Profile, isFolded: boolean): FunctionRow[] {
  const rows = new Array<FunctionRow | undefined>(stacks.names.length);
  const rowOf = (fn: number) => (rows[fn] ??= new FunctionRow(fn));
  for (const item of profile.items) {
    for (const fn of item.path) {
      const row = rowOf(fn);
      if (row.lastItem !== item) row.total.add(item);
      row.lastItem = item;
    }
    rowOf(isFolded ? stacks.culprit(item.stack) : (item.path.at(-1) ?? 0)).own.add(item);
    if (item.group !== null) for (const sum of [rowOf(item.group).own, rowOf(item.group).total]) sum.add(item);
  }
  return rows.filter((row) => row !== undefined);
}

/** Sums `items` under each of the keys that they have. */
function breakDown<Key>(items: Item[], keysOf: (item: Item) => (Key | undefined)[]): Map<Key, Sum> {
  const sums = new Map<Key, Sum>();
  for (const item of items) {
    keysOf(item).forEach((key, index, keys) => {
      if (key !== undefined && keys.indexOf(key) === index) entry(sums, key, newSum).add(item);
    });
  }
  return sums;
}

function neighbours({ path }: Item, fn: number, direction: number): (number | undefined)[] {
  const found = [];
  for (let depth = path.indexOf(fn); depth >= 0; depth = path.indexOf(fn, depth + 1))
    found.push(path[depth + direction]);
  return found;
}

export const callers = (items: Item[], fn: number) => breakDown(items, (item) => neighbours(item, fn, -1));
export const callees = (items: Item[], fn: number) => breakDown(items, (item) => neighbours(item, fn, 1));
export const culprits = (stacks: Stacks, items: Item[]) => breakDown(items, (item) => [stacks.culprit(item.stack)]);

export function lines(stacks: Stacks, items: Item[], fn: number): Map<string, Sum> {
  const sourcesOf = ({ stack }: Item) => stacks.frames(stack).filter((frame) => frame.fn === fn && frame.source);
  return breakDown(stacks.hasLines ? items : [], (item) => sourcesOf(item).map((frame) => frame.source));
}
