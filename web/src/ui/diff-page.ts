// The page that compares two recordings.

import type { Columns } from "../data/load";
import type { DiffReport } from "../data/report";
import { diffCommand } from "../model/command";
import { Explorer } from "../model/explorer";
import { readLedger } from "../model/ledger";
import { comparedMetrics } from "../model/samples";
import type { Stacks } from "../model/stacks";
import { CONTENTS, type Store, initialState } from "../model/state";
import { SIDES, comparison } from "./comparison";
import { type Circumstances, contentsPanel } from "./contents";
import { type Child, h, split } from "./dom";
import { evidence } from "./evidence";
import { stacksPanel } from "./explore";
import { caveats, facts, header } from "./header";
import { storeInAddress } from "./navigation";

/** Each side's grid has one step. */
const WHOLE = { from: null, to: 1 };

/** The answer of the chosen tab. */
function headlineOf({ metrics, contentsHeadline }: DiffReport, store: Store): HTMLElement {
  const headline = h("h2", { id: "headline" });
  store.watch(["tab"], () => {
    headline.textContent = metrics.find(({ name }) => name === store.state.tab)?.headline ?? contentsHeadline;
  });
  return headline;
}

export function diffPage(report: DiffReport, stacks: Stacks, columns: Columns): Child[] {
  const { sides, contents } = report;
  const subjects = sides.map((side) => side.subject);
  const ledgers = sides.map(({ ledger }) => ledger && readLedger(ledger, columns)(WHOLE));
  const metrics = comparedMetrics(report, stacks, columns);
  const tabs = [...(contents ? [CONTENTS] : []), ...metrics.map(({ name }) => name)];
  const initial = initialState({
    tab: report.tab,
    range: WHOLE,
    groupBy: sides[1].subject.groupBy ?? "",
    hasOlder: false,
  });
  const store = storeInAddress(
    { tabs, grid: null, series: [], labels: stacks.labelSets.flat(), stacks, contents },
    initial,
  );
  const explorer = Explorer.of(store, stacks, metrics, new Map(report.lines));
  const circumstances: Circumstances = {
    featured: null,
    hasTime: false,
    since: "the earlier recording",
    order: "change",
  };
  const makePanel = (isContents: boolean) =>
    isContents
      ? contents && contentsPanel(store, contents, null, circumstances)
      : explorer && stacksPanel(explorer, null, diffCommand(report));
  // A diff marks no size. It greys out what sampling can explain.
  const note = (side: number) => (line: string) =>
    `${SIDES[side] ?? ""}: ${line.replace("A size with ~ is", "Some sizes are")}`;
  const notes = subjects.flatMap((subject, side) => subject.caveats.map(note(side)));
  return [
    header([...new Set(subjects.map((subject) => subject.comm))].join(" and "), "what changed between two recordings"),
    split(...comparison(subjects, ledgers, headlineOf(report, store), caveats(notes))),
    ...evidence(store, contents, explorer, makePanel),
    ...subjects.map((subject, side) => facts(`Process ${SIDES[side] ?? ""}`, subject)),
  ];
}
