// Functions and stacks, which go by their numbers everywhere else. A stack is a node in a tree, and comes after the
// stack of its caller. Stack 0 is the tree's root, and has no frame.

import type { Columns } from "../data/load";
import type { Pair, StacksData } from "../data/report";
import { entry } from "./memo";

export const KINDS = ["user", "framework", "runtime", "native", "kernel", "own-data", "data", "note", "group"] as const;
export type Kind = (typeof KINDS)[number];

export interface Frame {
  fn: number;
  /** Such as `Cart.cs:12`, or nothing. */
  source: string;
}

export class Stacks {
  readonly names: string[];
  /** Source files and modules. */
  readonly files: string[];
  readonly labelSets: Pair[][];
  readonly count: number;
  /** The stack of the samples that have none. */
  readonly missing: number;
  /** For each stack: its caller's stack, and its leaf's function and place. */
  readonly caller: Int32Array;
  readonly fn: Int32Array;
  readonly place: Int32Array;
  /** For each place, which is a line of a function. */
  readonly places: Record<"fn" | "file" | "line", Int32Array>;
  /** For each function, an index into `files`. */
  readonly modules: Int32Array;
  private readonly kinds: Kind[];
  /** For each stack: how far from the leaf its culprit is, and its module under `--group-by module`. */
  private readonly blames: Record<"height" | "module", Int32Array>;
  private readonly groups = new Map<string, number>();

  constructor(data: StacksData, columns: Columns) {
    this.names = data.names;
    this.files = data.files;
    this.labelSets = data.labelSets;
    this.kinds = Array.from(columns.indexes(data.kind), (kind) => KINDS[kind] ?? "note");
    this.modules = columns.indexes(data.module);
    this.places = {
      fn: columns.indexes(data.placeFunction),
      file: columns.indexes(data.placeFile),
      line: columns.indexes(data.placeLine),
    };
    this.missing = data.place.length + 1;
    this.count = this.missing + 1;
    this.caller = new Int32Array(this.count);
    this.fn = new Int32Array(this.count);
    this.place = new Int32Array(this.count).fill(-1);
    this.place.set(columns.indexes(data.place), 1);
    const distances = columns.indexes(data.callerDistance);
    for (let stack = 1; stack < this.missing; stack++) {
      this.caller[stack] = stack - (distances[stack - 1] ?? 0);
      this.fn[stack] = this.places.fn[this.place[stack] ?? 0] ?? 0;
    }
    this.fn[this.missing] = this.add("[no stack]", "note");
    const blamed = columns.indexes(data.blamedStack);
    this.blames = {
      height: this.byStack(blamed, columns.indexes(data.blamedHeight), 0),
      module: this.byStack(blamed, columns.indexes(data.blamedModule), -1),
    };
  }

  /** Spreads the `values` of some stacks over an array for all, in which the others have `blank`. */
  byStack(stacks: Int32Array, values: Int32Array, blank: number): Int32Array {
    const all = new Int32Array(this.count).fill(blank);
    for (let index = 0; index < stacks.length; index++) all[this.orMissing(stacks[index] ?? 0)] = values[index] ?? 0;
    return all;
  }

  /** The data has 0 for a sample without a stack. */
  orMissing(stack: number): number {
    return stack === 0 ? this.missing : stack;
  }

  private add(name: string, kind: Kind): number {
    this.kinds.push(kind);
    return this.names.push(name) - 1;
  }

  /** A frame that stands for the samples with one value of a label. */
  group(name: string): number {
    return entry(this.groups, name, () => this.add(name, "group"));
  }

  name(fn: number): string {
    return this.names[fn] ?? "";
  }

  kind(fn: number): Kind {
    return this.kinds[fn] ?? "note";
  }

  module(fn: number): string {
    return this.files[this.modules[fn] ?? -1] ?? "";
  }

  /** The line of a stack's leaf, such as `Cart.cs:12`, or nothing. */
  source(stack: number): string {
    const place = this.place[stack] ?? -1;
    const line = this.places.line[place];
    return line ? `${this.files[this.places.file[place] ?? -1] ?? ""}:${line}` : "";
  }

  /** A stack and those of all its callers, from the leaf. */
  chain(stack: number): number[] {
    const chain = [];
    for (let node = stack; node > 0; node = this.caller[node] ?? 0) chain.push(node);
    return chain;
  }

  /** From the leaf to the root. */
  frames(stack: number): Frame[] {
    return this.chain(stack).map((node) => ({ fn: this.fn[node] ?? 0, source: this.source(node) }));
  }

  /** For each stack, 1 if `isWanted` holds for it or for one of its callers' stacks. */
  below(isWanted: (stack: number) => boolean): Uint8Array {
    const marks = new Uint8Array(this.count);
    for (let stack = 1; stack < this.count; stack++) {
      if (marks[this.caller[stack] ?? 0] === 1 || isWanted(stack)) marks[stack] = 1;
    }
    return marks;
  }

  /** The part of a stack that ends in its culprit. Where the blame was passed on to a caller, `name` is that one's. */
  upToCulprit(stack: number, name?: string | null): number {
    let node = stack;
    for (let height = this.blames.height[stack] ?? 0; height > 0; height--) node = this.caller[node] ?? 0;
    if (!name) return node;
    return this.chain(node).find((outer) => this.name(this.fn[outer] ?? 0) === name) ?? node;
  }

  /** As `--group-by module` has it. It is an index into `files`. */
  blamedModule(stack: number): number {
    return this.blames.module[stack] ?? -1;
  }

  /** A method's type and name, without namespace and parameters. */
  shortName(fn: number): string {
    const name = this.name(fn);
    const kind = this.kind(fn);
    const isData = kind === "data" || kind === "own-data";
    if (kind !== "user" && kind !== "framework" && !isData) return name;
    let [depth, type, member] = [0, 0, 0];
    for (let index = 0; index < name.length; index++) {
      const character = name[index];
      if (character === "<") depth++;
      else if (character === ">") depth--;
      else if (depth === 0 && character === "." && index > member) [type, member] = [member, index + 1];
      else if (depth === 0 && character === "(") return name.slice(type, index) || name;
    }
    return isData ? name.slice(member) || name : name;
  }
}
