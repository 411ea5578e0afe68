// Takes the insides of other people's code out of a stack.

import type { Kind } from "./stacks";

const [KEPT, USER, STUB, FRAMEWORK, RUNTIME, NATIVE, KERNEL] = [0, 1, 2, 3, 4, 5, 6];
const ROLES: Partial<Record<Kind, number>> = {
  user: USER,
  framework: FRAMEWORK,
  runtime: RUNTIME,
  native: NATIVE,
  kernel: KERNEL,
};

export class Folding {
  private readonly roles: Uint8Array;

  constructor(names: string[], kinds: Kind[]) {
    const isStub = (kind: Kind, fn: number) => kind === "runtime" && names[fn]?.startsWith("[");
    this.roles = Uint8Array.from(kinds, (kind, fn) => (isStub(kind, fn) ? STUB : (ROLES[kind] ?? KEPT)));
  }

  /** Keeps the leaf, the culprit, the way into each run of one kind, and the way out of the framework. */
  fold(path: number[], culprit: number): number[] {
    const { roles } = this;
    const firstOwn = path.findIndex((fn) => roles[fn] === USER);
    const folded: number[] = [];
    let [run, wayOut] = [KEPT, -1];
    for (let depth = 0; depth < path.length; depth++) {
      const fn = path[depth] ?? 0;
      const role = roles[fn] ?? KEPT;
      const mustStay = role <= USER || fn === culprit || depth === path.length - 1;
      // A stub would split a run, and what started the thread says nothing about the user's code on it.
      if (!mustStay && (role === STUB || depth < firstOwn)) continue;
      if (role !== run && wayOut >= 0) folded.push(wayOut);
      const stays = mustStay || role !== run;
      if (stays) folded.push(fn);
      wayOut = !stays && role === FRAMEWORK ? fn : -1;
      run = role;
    }
    return folded;
  }
}
