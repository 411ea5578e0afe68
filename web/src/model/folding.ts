// Chooses the functions that folding hides: the insides of other people's code. A function is hidden everywhere or
// nowhere, so that its boxes add up to the same total with folding as without.

import type { Culprits } from "./culprits";
import type { Kind, Stacks } from "./stacks";

const KEPT = 0;
const USER = 1;
const STUB = 2;
const FRAMEWORK = 3;
const ROLES: Partial<Record<Kind, number>> = { user: USER, framework: FRAMEWORK, runtime: 4, native: 5, kernel: 6 };

/** What is known of a stack, as bits. */
const IS_USED = 1;
const LEADS_TO_USER = 2;
const IS_BELOW_USER = 4;

function rolesOf(stacks: Stacks): Uint8Array {
  const roles = new Uint8Array(stacks.names.length);
  stacks.names.forEach((name, fn) => {
    const kind = stacks.kind(fn);
    roles[fn] = kind === "runtime" && name.startsWith("[") ? STUB : (ROLES[kind] ?? KEPT);
  });
  return roles;
}

function marksOf({ count, caller, fn }: Stacks, roles: Uint8Array, used: Int32Array): Uint8Array {
  const marks = new Uint8Array(count);
  for (const stack of used) marks[stack] = IS_USED;
  for (let stack = count - 1; stack > 0; stack--) {
    if (!marks[stack]) continue;
    const outer = caller[stack] ?? 0;
    const own = roles[fn[stack] ?? 0] === USER ? LEADS_TO_USER : 0;
    marks[outer] = (marks[outer] ?? 0) | (marks[stack] ?? 0) | own;
  }
  for (let stack = 1; stack < count; stack++) {
    const outer = caller[stack] ?? 0;
    const isBelow = outer > 0 && (roles[fn[outer] ?? 0] === USER || ((marks[outer] ?? 0) & IS_BELOW_USER) !== 0);
    if (isBelow) marks[stack] = (marks[stack] ?? 0) | IS_BELOW_USER;
  }
  return marks;
}

/**
 * For each function, 1 if folding keeps it in the stacks `used`. It keeps the user's code, the leaves, the culprits,
 * the ways into a run of frames of one kind, and the ways out of the framework.
 */
export function keptFunctions(stacks: Stacks, culprits: Culprits, used: Int32Array): Uint8Array {
  const { caller, fn } = stacks;
  const roles = rolesOf(stacks);
  const marks = marksOf(stacks, roles, used);
  const kept = roles.map((role) => Number(role <= USER));
  const roleOf = (stack: number) => roles[fn[stack] ?? 0] ?? KEPT;
  // What started a thread says nothing about the user's code on it.
  const startsThread = (stack: number) => ((marks[stack] ?? 0) & (LEADS_TO_USER | IS_BELOW_USER)) === LEADS_TO_USER;
  for (let stack = 1; stack < stacks.count; stack++) {
    if (((marks[stack] ?? 0) & IS_USED) === 0 || roleOf(stack) === STUB) continue;
    let outer = caller[stack] ?? 0;
    // A stub would split a run.
    while (outer > 0 && roleOf(outer) === STUB) outer = caller[outer] ?? 0;
    if (outer === 0 || roleOf(outer) === roleOf(stack)) continue;
    if (!startsThread(stack)) kept[fn[stack] ?? 0] = 1;
    if (roleOf(outer) === FRAMEWORK && !startsThread(outer)) kept[fn[outer] ?? 0] = 1;
  }
  for (const stack of used) {
    kept[fn[stack] ?? 0] = 1;
    kept[culprits.fn(stack)] = 1;
  }
  return kept;
}
