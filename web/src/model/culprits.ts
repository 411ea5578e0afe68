// Which row of the text report each stack counts in. The command has decided that, and this only looks it up.

import type { Columns } from "../data/load";
import type { CulpritsData } from "../data/report";
import type { Stacks } from "./stacks";

export class Culprits {
  /** Every culprit's number is below this. */
  readonly count: number;
  /** For each stack, or -1. */
  private readonly numbers: Int32Array;
  private readonly described = new Map<number, CulpritsData["described"][string]>();
  /** A stack that is in no table counts under its culprit's function, and those come after this many. */
  private readonly listed: number = 0;

  /** A later table takes stacks over from an earlier one. */
  constructor(
    private readonly stacks: Stacks,
    tables: CulpritsData[],
    columns: Columns,
  ) {
    this.numbers = new Int32Array(stacks.count).fill(-1);
    for (const table of tables) {
      const members = columns.indexes(table.stack);
      const culprits = columns.indexes(table.culprit);
      for (let index = 0; index < members.length; index++) {
        this.numbers[stacks.orMissing(members[index] ?? 0)] = this.listed + (culprits[index] ?? 0);
      }
      for (const [index, facts] of Object.entries(table.described))
        this.described.set(this.listed + Number(index), facts);
      this.listed += table.count;
    }
    this.count = this.listed + stacks.names.length;
  }

  of(stack: number): number {
    const number = this.numbers[stack] ?? -1;
    return number >= 0 ? number : this.listed + this.fn(stack);
  }

  /** The part of a stack that ends in its culprit. */
  upTo(stack: number): number {
    return this.stacks.upToCulprit(stack, this.described.get(this.numbers[stack] ?? -1)?.name);
  }

  fn(stack: number): number {
    return this.stacks.fn[this.upTo(stack)] ?? 0;
  }

  /** The culprit's name. Code without names goes by its file, whatever the address. */
  name(stack: number): string {
    return this.stacks.name(this.fn(stack)).replace(/\+0x[0-9a-f]+$/, "");
  }

  /** The culprit's line, or nothing. */
  source(stack: number): string {
    return this.described.get(this.numbers[stack] ?? -1)?.source ?? this.stacks.source(this.upTo(stack));
  }
}
