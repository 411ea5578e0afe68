// The items that a zoom stands for. They are the same however the graph is folded or turned afterwards.

import { Paths } from "./paths";
import { type Profile, select } from "./profile";
import type { Stacks } from "./stacks";
import { type Zoom, zoomOnFunction } from "./state";

export interface Zoomed {
  zoom: Zoom;
  items: Int32Array;
  /** The function that was zoomed in on, or else the frame of its group. */
  fn: number;
}

/** `kept` with the functions that must be in sight under `zoom`. */
export function withZoom(kept: Uint8Array, { path, isFolded }: Zoom): Uint8Array {
  const hidden = (isFolded ? path : path.slice(-1)).filter((fn) => kept[fn] === 0);
  if (hidden.length === 0) return kept;
  const more = kept.slice();
  for (const fn of hidden) more[fn] = 1;
  return more;
}

/** The items that pass through a function, or that are in the group of this frame. */
export function itemsThrough(stacks: Stacks, profile: Profile, fn: number): Int32Array {
  if (stacks.kind(fn) === "group") return select(profile.all, (item) => profile.group[item] === fn);
  const passes = stacks.below((stack) => stacks.fn[stack] === fn);
  return select(profile.all, (item) => passes[profile.stack[item] ?? 0] === 1);
}

function itemsOnPath(stacks: Stacks, profile: Profile, zoom: Zoom, kept: Uint8Array): Int32Array {
  const [first] = zoom.path;
  if (first === undefined) return profile.all;
  if (zoom.start === "anywhere") return itemsThrough(stacks, profile, first);
  const paths = new Paths(stacks, profile.stack, zoom.isFolded ? withZoom(kept, zoom) : null, zoom.start === "leaf");
  return select(profile.all, (item) => zoom.path.every((fn, depth) => paths.at(item, depth) === fn));
}

/** In another metric or grouping a zoom may match nothing. It then loses its group, and after that its callers. */
export function resolve(stacks: Stacks, profile: Profile, wanted: Zoom, kept: Uint8Array): Zoomed | null {
  const tip = wanted.path.at(-1);
  const looser = tip === undefined ? [] : [{ ...wanted, group: null }, zoomOnFunction(tip)];
  for (const zoom of [wanted, ...looser]) {
    const isInGroup = (item: number) => zoom.group === null || stacks.names[profile.group[item] ?? -1] === zoom.group;
    const items = select(itemsOnPath(stacks, profile, zoom, kept), isInGroup);
    const [first] = items;
    if (first !== undefined) return { zoom, items, fn: tip ?? profile.group[first] ?? 0 };
  }
  return null;
}
