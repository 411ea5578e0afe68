// The top of a diff: the two recordings, and their ledgers.

import type { Subject } from "../data/report";
import type { Explorer } from "../model/explorer";
import type { History } from "../model/history";
import { type Child, card, h } from "./dom";
import { describe } from "./header";
import { type Holding, comparisonTable, holdings, shareBar } from "./ledger";

export const SIDES = ["before", "after"];

export function comparison(
  subjects: Subject[],
  histories: History[],
  explorer: Explorer | null,
  notes: Child,
): Child[] {
  const headline = h("h2", { id: "headline" });
  explorer?.watch(["metric"], () => (headline.textContent = explorer.state.metric.headline ?? ""));
  const [before, after] = histories.map((history) =>
    history.ledgers.time.length > 0 ? holdings(history, 0, Infinity) : undefined,
  );
  const scale = Math.max(before?.[1].resident ?? 0, after?.[1].resident ?? 0);
  const byName = (owners: Holding[]) => owners.toSorted((one, other) => one.name.localeCompare(other.name));
  const sides = subjects.map((subject, index) => {
    const owners = [before, after][index]?.[0];
    return h(
      "div",
      { class: "side" },
      h("span", { class: "pill" }, SIDES[index]),
      h("strong", {}, subject.comm),
      h("p", { class: "muted" }, describe(subject)),
      owners && shareBar(byName(owners), scale),
    );
  });
  const ledger = before && after && h("div", { id: "ledger" }, comparisonTable(joined(before, after)));
  return [card("sides", headline, ...sides, notes), ledger && card("memory", "Resident memory at the end", ledger)];
}

function joined(before: [Holding[], Holding], after: [Holding[], Holding]): [Holding[], Holding] {
  const resident = (owners: Holding[], name: string) => owners.find((owner) => owner.name === name)?.resident ?? 0;
  const all = new Map([...before[0], ...after[0]].map((owner) => [owner.name, owner]));
  const owners = [...all].map(([name, owner]) => ({
    ...owner,
    before: resident(before[0], name),
    resident: resident(after[0], name),
  }));
  const change = (owner: Holding) => Math.abs(owner.resident - owner.before);
  const shown = owners.filter((owner) => owner.before + owner.resident > 0);
  return [shown.sort((one, other) => change(other) - change(one)), { ...after[1], before: before[1].resident }];
}
