// Functions and stacks, which go by their numbers everywhere else.

import type { ReadColumn } from "../data/load";
import type { Pair, StacksData } from "../data/report";
import { Folding } from "./folding";
import { entry } from "./sum";

export const KINDS = ["user", "framework", "runtime", "native", "kernel", "own-data", "data", "note", "group"] as const;
export type Kind = (typeof KINDS)[number];

export interface Frame {
  fn: number;
  /** Such as `Cart.cs:12`, or nothing. */
  source: string;
}

export class Stacks {
  readonly names: string[];
  readonly labelSets: Pair[][];
  readonly count: number;
  private readonly kinds: Kind[];
  private readonly files: string[];
  private readonly columns;
  private readonly blames;
  /** Of each node, like `columns.place`. */
  private readonly functions: Int32Array;
  private readonly depths: Int32Array;
  private readonly folding: Folding;
  private readonly groups = new Map<string, number>();
  private readonly paths: (number[] | undefined)[];
  private readonly foldedPaths: (number[] | undefined)[];
  private readonly noStack: number;

  constructor(data: StacksData, read: ReadColumn) {
    this.names = data.names;
    this.files = data.files;
    this.labelSets = data.labelSets;
    this.kinds = Array.from(read(data.kind), (kind) => KINDS[kind] ?? "note");
    this.columns = {
      module: read(data.module),
      fn: read(data.placeFunction),
      file: read(data.placeFile),
      line: read(data.placeLine),
      callerDistance: new Int32Array(read(data.callerDistance)),
      place: new Int32Array(read(data.place)),
    };
    this.count = data.place.length + 1;
    this.functions = this.columns.place.map((place) => this.columns.fn[place] ?? 0);
    this.depths = new Int32Array(this.count);
    this.columns.callerDistance.forEach(
      (distance, node) => (this.depths[node + 1] = (this.depths[node + 1 - distance] ?? 0) + 1),
    );
    const [blamed, height, module] = [read(data.blamedStack), read(data.blamedHeight), read(data.blamedModule)];
    this.blames = { height: new Uint32Array(this.count), module: new Uint32Array(this.count) };
    blamed.forEach((stack, index) => {
      this.blames.height[stack] = height[index] ?? 0;
      this.blames.module[stack] = module[index] ?? 0;
    });
    this.paths = new Array<undefined>(this.count);
    this.foldedPaths = new Array<undefined>(this.count);
    this.noStack = this.add("[no stack]", "note");
    this.folding = new Folding(this.names, this.kinds);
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
    return this.files[this.columns.module[fn] ?? -1] ?? "";
  }

  /** A column's entry for each of a stack's nodes, from the root. */
  private along(stack: number, column: Int32Array): number[] {
    const { callerDistance } = this.columns;
    let depth = this.depths[stack] ?? 0;
    const entries = new Array<number>(depth);
    for (let node = stack; depth > 0; node -= callerDistance[node - 1] ?? 0) entries[--depth] = column[node - 1] ?? 0;
    return entries;
  }

  /** From the root to the leaf. */
  frames(stack: number): Frame[] {
    const { fn, file, line } = this.columns;
    return this.along(stack, this.columns.place).map((place) => ({
      fn: fn[place] ?? 0,
      source: line[place] ? `${this.files[file[place] ?? 0] ?? ""}:${line[place]}` : "",
    }));
  }

  get hasLines(): boolean {
    return this.columns.line.some(Boolean);
  }

  /** The functions from the root to the leaf. */
  path(stack: number): number[] {
    return (this.paths[stack] ??= stack ? this.along(stack, this.functions) : [this.noStack]);
  }

  /** The same without the insides of other people's code. */
  foldedPath(stack: number): number[] {
    return (this.foldedPaths[stack] ??= this.folding.fold(this.path(stack), this.culprit(stack)));
  }

  /** How far from the root the frame is that the text report would blame. */
  culpritDepth(stack: number): number {
    return Math.max(this.path(stack).length - 1 - (this.blames.height[stack] ?? 0), 0);
  }

  culprit(stack: number): number {
    return this.path(stack)[this.culpritDepth(stack)] ?? this.noStack;
  }

  /** As `--group-by module` has it. */
  blamedModule(stack: number): string {
    return this.files[this.blames.module[stack] ?? -1] ?? "";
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
