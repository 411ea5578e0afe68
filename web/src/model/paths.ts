// The functions of many stacks in the order in which a flame graph has them.

import type { Stacks } from "./stacks";

/** Stands for the frame beyond a path's end. */
export const END = -2;

export class Paths {
  /** Where each path begins in `frames`. There is one more, for the end of the last. */
  private readonly starts: Int32Array;
  private readonly frames: Int32Array;

  /** One path for each of `wanted`. With `kept`, it has only the functions for which that is 1. */
  constructor({ count, caller, fn }: Stacks, wanted: Int32Array, kept: Uint8Array | null, isInverted: boolean) {
    const depth = new Int32Array(count);
    // For each stack, its longest part that ends in a kept function.
    const shown = new Int32Array(count);
    for (let stack = 1; stack < count; stack++) {
      const outer = caller[stack] ?? 0;
      const isKept = kept === null || kept[fn[stack] ?? 0] === 1;
      depth[stack] = (depth[outer] ?? 0) + Number(isKept);
      shown[stack] = isKept ? stack : (shown[outer] ?? 0);
    }
    const starts = new Int32Array(wanted.length + 1);
    for (let index = 0; index < wanted.length; index++) {
      starts[index + 1] = (starts[index] ?? 0) + (depth[wanted[index] ?? 0] ?? 0);
    }
    const frames = new Int32Array(starts[wanted.length] ?? 0);
    const step = isInverted ? -1 : 1;
    // For each stack, where the root is of an earlier path through it. Copying from there is faster than a walk.
    const earlier = new Int32Array(count).fill(-1);
    for (let index = 0; index < wanted.length; index++) {
      const root = isInverted ? (starts[index + 1] ?? 0) - 1 : (starts[index] ?? 0);
      let node = shown[wanted[index] ?? 0] ?? 0;
      for (; node > 0 && earlier[node] === -1; node = shown[caller[node] ?? 0] ?? 0) {
        frames[root + step * ((depth[node] ?? 0) - 1)] = fn[node] ?? 0;
        earlier[node] = root;
      }
      const source = earlier[node] ?? 0;
      const end = step * (depth[node] ?? 0);
      for (let offset = 0; offset !== end; offset += step) frames[root + offset] = frames[source + offset] ?? 0;
    }
    this.starts = starts;
    this.frames = frames;
  }

  /** A path's function at a depth, counted from 0, or `END`. */
  at(index: number, depth: number): number {
    const place = (this.starts[index] ?? 0) + depth;
    return place < (this.starts[index + 1] ?? 0) ? (this.frames[place] ?? END) : END;
  }
}
