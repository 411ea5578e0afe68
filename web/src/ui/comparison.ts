// The top of a diff: the two recordings, and their ledgers.

import type { Subject } from "../data/report";
import type { Holding, Holdings } from "../model/ledger";
import { type Child, card, h } from "./dom";
import { describe } from "./header";
import { comparisonTable, shareBar } from "./ledger";

export const SIDES = ["before", "after"];

/** `ledgers` are those at each recording's end. */
export function comparison(
  subjects: Subject[],
  ledgers: (Holdings | null)[],
  headline: HTMLElement,
  notes: Child,
): Child[] {
  const scale = Math.max(...ledgers.map((ledger) => ledger?.total.resident ?? 0));
  const byName = (owners: Holding[]) => owners.toSorted((one, other) => one.name.localeCompare(other.name));
  const sides = subjects.map((subject, index) => {
    const owners = ledgers[index]?.owners;
    return h(
      "div",
      { class: "side" },
      h("span", { class: "pill" }, SIDES[index]),
      h("strong", {}, subject.comm),
      h("p", { class: "muted" }, describe(subject)),
      owners && shareBar(byName(owners), scale),
    );
  });
  const [before, after] = ledgers;
  const ledger = before && after && h("div", { id: "ledger" }, comparisonTable(before, after));
  return [card("sides", headline, ...sides, notes), ledger && card("memory", "Resident memory at the end", ledger)];
}
