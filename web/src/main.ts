// Puts the page together.

import { type ReadColumn, load } from "./data/load";
import type { DiffReport, RecordingReport, Report } from "./data/report";
import { Explorer } from "./model/explorer";
import { type History, readHistory } from "./model/history";
import { type Range, wholeRange } from "./model/range";
import { type Metric, comparedMetrics, recordedMetrics } from "./model/samples";
import { Stacks } from "./model/stacks";
import { SIDES, comparison } from "./ui/comparison";
import { type Child, h } from "./ui/dom";
import { explore } from "./ui/explore";
import { findings } from "./ui/findings";
import { moment } from "./ui/format";
import { caveats, describe, facts, header } from "./ui/header";
import { lanes } from "./ui/lanes";
import { memory } from "./ui/memory";
import { processes } from "./ui/processes";

const split = (...cards: Child[]) => h("div", { class: "split" }, ...cards);

function explorerOf(report: Report, stacks: Stacks, metrics: Metric[], range: Range): Explorer | null {
  const metric = metrics.find(({ name }) => name === report.metric) ?? metrics[0];
  const groupBy = ("sides" in report ? report.sides[1] : report).subject.groupBy ?? "";
  return metric ? new Explorer(stacks, metrics, "sides" in report, { metric, range, groupBy }) : null;
}

/** What the page itself has made coarser than the recording. */
function coarsening({ grid }: RecordingReport, history: History): string[] {
  const step = moment(grid.step);
  const steps =
    `To keep this page small, time is in steps of ${step}. A range snaps to them and its totals are exact, but ages ` +
    "and the high point of a range are only as fine as that. For finer steps, write the page with `--from` and `--to`.";
  const chart = `The timeline has one ledger and one mark for each generation's GCs every ${step}.`;
  return [...(grid.step > 1 ? [steps] : []), ...(history.isThinned ? [chart] : [])];
}

function recordingPage(report: RecordingReport, stacks: Stacks, read: ReadColumn): Child[] {
  const { subject, service, grid } = report;
  const history = readHistory(report.history, read);
  const explorer = explorerOf(report, stacks, recordedMetrics(report, read), wholeRange(grid));
  const notes = caveats([...subject.caveats, ...(service?.caveats ?? []), ...coarsening(report, history)]);
  const spans = lanes(report.lanes, read, grid, explorer);
  const top = [findings(report, stacks, explorer, notes), memory(report, history, explorer, spans)];
  const title = service ? `${subject.comm} and ${service.processes.length - 1} more` : subject.comm;
  return [
    header(title, describe(subject)),
    ...(report.findings.length > 0 ? [split(...top)] : top),
    ...(service ? [processes(service, !subject.isSnapshot)] : []),
    ...(explorer ? explore(explorer, subject.isSnapshot ? null : grid, subject.filters) : []),
    facts(service ? `In detail: ${service.featured}` : "Process", subject),
  ];
}

function diffPage(report: DiffReport, stacks: Stacks, read: ReadColumn): Child[] {
  const subjects = report.sides.map((side) => side.subject);
  const histories = report.sides.map((side) => readHistory(side.history, read));
  const explorer = explorerOf(report, stacks, comparedMetrics(report, read), { from: null, to: 0 });
  // A diff marks no size. It greys out what sampling can explain.
  const note = (side: number) => (line: string) =>
    `${SIDES[side] ?? ""}: ${line.replace("A size with ~ is", "Some sizes are")}`;
  const notes = subjects.flatMap((subject, side) => subject.caveats.map(note(side)));
  return [
    header([...new Set(subjects.map((subject) => subject.comm))].join(" and "), "what changed between two recordings"),
    split(...comparison(subjects, histories, explorer, caveats(notes))),
    ...(explorer ? explore(explorer, null, report.sides[1].subject.filters) : []),
    ...subjects.map((subject, side) => facts(`Process ${SIDES[side] ?? ""}`, subject)),
  ];
}

async function main() {
  const { report, read } = await load();
  const stacks = new Stacks(report.stacks, read);
  const page = "sides" in report ? diffPage(report, stacks, read) : recordingPage(report, stacks, read);
  document.body.append(h("main", {}, ...page));
}

main().catch((error: unknown) => {
  const remedy = "If the file is whole, open it in a browser from 2024 or later; if not, write it again.";
  document.body.append(h("p", { role: "alert" }, `This report cannot be shown (${String(error)}). ${remedy}`));
  reportError(error);
});
