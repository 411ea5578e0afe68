// The card with the stacks: the controls, the flame graph and the table.

import type { Grid, Pair } from "../data/report";
import { type Explorer, PROFILE } from "../model/explorer";
import { isWhole, rangeOptions, timeOf } from "../model/range";
import { total } from "../model/sum";
import { listenToKeys, metricTabs, toolbar } from "./controls";
import { showDetail } from "./detail";
import { type Child, card, fill, h } from "./dom";
import { Flame } from "./flame";
import { amount, moment, percent, shellWord } from "./format";
import { FunctionTable } from "./table";

function matched({ profile, matches, stacks, state, isDiff }: Explorer): Child {
  if (!matches) return null;
  const hasMatch = (path: number[]) => path.some((fn) => matches[fn]);
  const items = profile.items.filter((item) => matches[item.group ?? -1] || hasMatch(item.path));
  const isHidden =
    state.isFolded && items.some((item) => hasMatch(item.path) && !hasMatch(stacks.foldedPath(item.stack)));
  const sum = total(items);
  const share = isDiff ? "" : ` (${percent(sum.value, profile.total.value)})`;
  const text = `${amount(profile.metric, sum, isDiff)}${share} matches${isHidden ? ", some in folded frames" : ""}`;
  return h("mark", { id: "matched", "data-value": sum.change }, items.length > 0 ? text : "Nothing matches");
}

/** What the numbers below are, in words and as the options that give them. */
function scope(explorer: Explorer, grid: Grid | null, given: Pair[]): Child[] {
  const { metric, range, filters } = explorer.state;
  const [from, to] = grid ? [range.from, range.to].map((edge) => moment(timeOf(grid, edge))) : [];
  const born = metric.hasAges && range.from !== null;
  const when = born ? `, acquired from ${from ?? ""} and still there at ${to ?? ""}` : `, ${from ?? ""} to ${to ?? ""}`;
  const options = [
    ...["--metric", metric.name],
    ...(grid ? rangeOptions(grid, range) : []),
    ...given.flat(),
    ...filters.flatMap((filter) => ["--where", filter.join("=")]),
  ];
  const isPart = grid !== null && (!isWhole(grid, range) || grid.hasFrom);
  return [
    h("span", {}, h("strong", {}, metric.name), ` ${metric.meaning}${isPart ? when : ""}`),
    matched(explorer),
    h("code", { id: "options", title: "The same numbers on the command line" }, options.map(shellWord).join(" ")),
  ];
}

export function explore(explorer: Explorer, grid: Grid | null, given: Pair[]): HTMLElement[] {
  const [summary, caveat] = [h("div", { class: "scope" }), h("div", { class: "caveat" })];
  explorer.watch([...PROFILE, "search", "isFolded"], () => {
    fill(summary, ...scope(explorer, grid, given));
    fill(caveat, ...explorer.state.metric.doubts.map((doubt) => h("p", {}, doubt)));
  });
  const detail = h("section", { id: "detail", class: "card", tabindex: -1, "aria-label": "Callers and callees" });
  let first: number | undefined;
  const table = new FunctionTable(explorer, (fn) => showDetail(detail, explorer, grid, (first = fn)));
  explorer.onChange(["selected"], () => showDetail(detail, explorer, grid, first));
  listenToKeys(explorer);
  return [
    card("stacks", metricTabs(explorer), toolbar(explorer), summary, caveat, new Flame(explorer).element),
    h("div", { class: "split table-first" }, card("table", null, table.element), detail),
  ];
}
