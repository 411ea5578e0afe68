// A profile, function by function. Folding changes who is charged for a stack, and no total.

import type { Item, Profile } from "./profile";
import type { Stacks } from "./stacks";
import { type Sum, SumTable, entry, newSum } from "./sum";

export interface FunctionRow {
  fn: number;
  /** The stacks that it is charged for. */
  own: Sum;
  /** The stacks that pass through it, each once however often it recurs. */
  total: Sum;
}

export function functionRows(stacks: Stacks, profile: Profile, isFolded: boolean): FunctionRow[] {
  const { length } = stacks.names;
  const [own, total, lastSeenIn] = [new SumTable(length), new SumTable(length), new Int32Array(length).fill(-1)];
  profile.items.forEach((item, index) => {
    const groups = item.group === null ? [] : [item.group];
    own.add(item, [isFolded ? stacks.culprit(item.stack) : (item.path.at(-1) ?? 0), ...groups]);
    const distinct = groups;
    for (const fn of item.path) {
      if (lastSeenIn[fn] !== index) distinct.push(fn);
      lastSeenIn[fn] = index;
    }
    if (item.group !== null) lastSeenIn[item.group] = index;
    total.add(item, distinct);
  });
  const seen = [...lastSeenIn.keys()].filter((fn) => lastSeenIn[fn] !== -1);
  return seen.map((fn) => ({ fn, own: own.at(fn), total: total.at(fn) }));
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
