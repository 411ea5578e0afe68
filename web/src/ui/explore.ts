// The panel of a metric's stacks: the controls, the flame graph and the table.

import type { Grid } from "../data/report";
import type { Command } from "../model/command";
import { type Explorer, PROFILE } from "../model/explorer";
import { select } from "../model/profile";
import { isWhole, timeOf } from "../model/range";
import { copyButton } from "./clipboard";
import { stackControls } from "./controls";
import { showDetail } from "./detail";
import { type Child, card, fill, h } from "./dom";
import { type Panel, withheldSearch } from "./evidence";
import { Flame } from "./flame";
import { amount, moment, percent } from "./format";
import { FunctionTable } from "./table";

function matched(explorer: Explorer): Child {
  const matches = explorer.matches();
  if (!matches) return null;
  if (matches.isWithheld) return withheldSearch(explorer.store);
  const { all, stack, group, sums, metric, total } = explorer.profile();
  const isMatch = (item: number) =>
    matches.stacks[stack[item] ?? 0] === 1 || matches.functions[group[item] ?? 0] === true;
  const items = select(all, isMatch);
  const sum = sums.sumOf(items);
  const share = explorer.isDiff ? "" : ` (${percent(sum.value, total.value)})`;
  const shown = explorer.shown();
  const isHidden = shown !== null && !matches.functions.some((isHit, fn) => isHit && shown[fn] !== 0);
  const text = `${amount(metric, sum, explorer.isDiff)}${share} matches${isHidden ? ", in folded frames" : ""}`;
  return h("mark", { id: "matched", "data-value": sum.change }, items.length > 0 ? text : "Nothing matches");
}

/** What the numbers below are, in words. */
function scope(explorer: Explorer, grid: Grid | null): HTMLElement {
  const { metric, older } = explorer.profile();
  const { range, hasOlder } = explorer.state;
  const [from = "", to = ""] = grid ? [range.from, range.to].map((edge) => moment(timeOf(grid, edge))) : [];
  const isPart = grid !== null && (!isWhole(grid, range) || grid.hasFrom);
  const leavesOlderOut = older.value > 0 && !hasOlder;
  let when = isPart ? `, ${from} to ${to}` : "";
  if (metric.hasAges && (range.from !== null || leavesOlderOut)) {
    when = `, acquired from ${range.from === null ? "the attach" : from} on and still there at ${to}`;
  }
  return h("span", {}, h("strong", {}, metric.name), ` ${metric.meaning}${when}`);
}

const commandLine = (text: string): HTMLElement =>
  h(
    "span",
    { class: "command" },
    h("code", { id: "command", title: "The same numbers on the command line" }, text),
    copyButton("Copy", "the command", () => text),
  );

export function stacksPanel(explorer: Explorer, grid: Grid | null, command: Command): Panel {
  const controls = stackControls(explorer);
  const summary = h("div", { class: "scope" });
  const caveat = h("div", { class: "caveat" });
  explorer.watch([...PROFILE, "search", "isSearchTyped", "isFolded", "zoom"], () => {
    const text = command(explorer.state);
    fill(summary, scope(explorer, grid), matched(explorer), text && commandLine(text));
    fill(caveat, ...explorer.metric.doubts.map((doubt) => h("p", {}, doubt)));
  });
  const table = new FunctionTable(explorer);
  const detail = h("section", {
    id: "detail",
    class: "card detail",
    tabindex: -1,
    "aria-label": "Callers and callees",
  });
  // The table has watched these first, and so has its new first row.
  explorer.watch([...PROFILE, "zoom", "search", "isSearchTyped", "listsAll"], () =>
    showDetail(detail, explorer, grid, explorer.zoomed()?.fn ?? table.firstFunction),
  );
  const flame = new Flame(explorer);
  return {
    controls,
    draw: () => flame.update(),
    picture: h("div", {}, summary, caveat, flame.element),
    tables: h("div", { class: "split table-first" }, card("table", null, table.element), detail),
  };
}
