// The page of one recording.

import type { Columns } from "../data/load";
import type { Pair, RecordingReport } from "../data/report";
import { reportCommand } from "../model/command";
import { Explorer } from "../model/explorer";
import { type History, readHistory } from "../model/history";
import { readLedger } from "../model/ledger";
import { wholeRange } from "../model/range";
import { type Metric, recordedMetrics } from "../model/samples";
import type { Stacks } from "../model/stacks";
import { CONTENTS, initialState } from "../model/state";
import { type Circumstances, contentsPanel } from "./contents";
import { type Child, split } from "./dom";
import { evidence } from "./evidence";
import { stacksPanel } from "./explore";
import { findings } from "./findings";
import { moment } from "./format";
import { caveats, describe, facts, header } from "./header";
import { lanes } from "./lanes";
import { chartOf, memory, seriesOf } from "./memory";
import { storeInAddress } from "./navigation";
import { processes } from "./processes";

/** What the page itself has made coarser than the recording. */
function coarsening({ grid }: RecordingReport, history: History): string[] {
  const step = moment(grid.step);
  const steps =
    `To keep this page small, time is in steps of ${step}. A range snaps to them and its totals are exact, but ages ` +
    "and the high point of a range are only as fine as that. For finer steps, write the page with `--from` and `--to`.";
  const chart = `The timeline has one ledger and one mark for each generation's GCs every ${step}.`;
  return [...(grid.step > 1 ? [steps] : []), ...(history.isThinned ? [chart] : [])];
}

function storeOf(report: RecordingReport, stacks: Stacks, metrics: Metric[], history: History) {
  const { subject, service, assessment, contents, grid } = report;
  const tabs = [...(contents ? [CONTENTS] : []), ...metrics.map(({ name }) => name)];
  const tab = tabs.includes(assessment.tab) ? assessment.tab : (tabs[0] ?? "");
  // At one moment all memory is older.
  const initial = initialState({
    tab,
    range: wholeRange(grid),
    groupBy: subject.groupBy ?? "",
    hasOlder: subject.isSnapshot,
  });
  const pids = (service?.processes ?? []).map(({ pid }): Pair => ["pid", String(pid)]);
  const spans = report.lanes.shown.map(({ name }): Pair => ["span", name]);
  const labels = [...stacks.labelSets.flat(), ...pids, ...spans];
  const series = seriesOf(history).map(({ name }) => name);
  return storeInAddress({ tabs, grid: subject.isSnapshot ? null : grid, series, labels, stacks, contents }, initial);
}

export function recordingPage(report: RecordingReport, stacks: Stacks, columns: Columns): Child[] {
  const { subject, service, assessment, contents, grid } = report;
  const history = readHistory(report.history, columns);
  const ledger = report.ledger && readLedger(report.ledger, columns);
  const metrics = recordedMetrics(report, stacks, columns);
  const store = storeOf(report, stacks, metrics, history);
  const explorer = Explorer.of(store, stacks, metrics, null);
  const metric = metrics.find(({ name }) => name === assessment.tab) ?? metrics[0];
  const chart = subject.isSnapshot ? null : chartOf(history, grid, metric);

  const notes = caveats([...subject.caveats, ...(service?.caveats ?? []), ...coarsening(report, history)]);
  const verdict = findings({ report, stacks, store, hasTimeline: chart !== null }, ledger?.(wholeRange(grid)), notes);
  const usage = memory({ report, history, ledger, chart, lanes: lanes(report.lanes, columns, grid, explorer) }, store);
  const circumstances: Circumstances = {
    featured: service?.featured ?? null,
    hasTime: !subject.isSnapshot,
    since: "the first look",
    order: "size",
  };
  const makePanel = (isContents: boolean) =>
    isContents
      ? contents && contentsPanel(store, contents, explorer, circumstances)
      : explorer && stacksPanel(explorer, subject.isSnapshot ? null : grid, reportCommand(report));
  return [
    header(service ? `${subject.comm} and ${service.processes.length - 1} more` : subject.comm, describe(subject)),
    // Without findings the verdict is a line or two, and a timeline can use the whole width.
    ...(assessment.findings.length > 0 || !chart ? [split(verdict, usage)] : [verdict, usage]),
    service && processes(service, !subject.isSnapshot, subject.isSnapshot ? null : explorer),
    ...evidence(store, contents, explorer, makePanel),
    facts(service ? `In detail: ${service.featured}` : "Process", subject),
  ];
}
