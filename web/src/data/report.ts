// The data that userspace/render/src/html.rs writes into the page. It is no promise: both sides change together.

import type { ContentsData } from "./contents";

/** Where some numbers are in the buffer of columns. */
export interface Column {
  offset: number;
  length: number;
  isDifferences?: boolean;
}

type Columns<Name extends string> = Record<Name, Column>;
export type Pair = [string, string];

export interface Subject {
  comm: string;
  pid: number;
  runtime: string;
  startedUnixSeconds: number;
  from: number;
  to: number;
  isSnapshot: boolean;
  exited: boolean;
  oomKilled: boolean;
  /** The options that left samples out of the page. */
  filters: Pair[];
  groupBy: string | null;
  facts: Pair[];
  caveats: string[];
}

export interface Finding {
  kind: string;
  bytes: number;
  confidence: string;
  /** The processes that it names, where there are several. */
  whereabouts: string | null;
  summary: string;
  advice: string;
  holder: string[];
  /** 0 for none. */
  stack: number;
  culprit: string | null;
  /** Where the page shows it: a line of the timeline, a metric that has its stack, and indexes into the contents. */
  evidence: { series: string | null; metric: string | null; holder: number | null; type: number | null };
}

export interface Assessment {
  verdict: "problem" | "healthy" | "unexplained" | "too-short";
  headline: string;
  findings: Finding[];
  remark: string | null;
  nextSteps: string[];
  /** The owner that the verdict is about or that grew, and the tab that tells most about it. */
  owner: string | null;
  tab: string;
}

export interface ProcessRow {
  pid: number;
  parent: number;
  comm: string;
  resident: number;
  change: number;
  private: number;
  share: number;
  status: string;
  hasFindings: boolean;
}

/** The processes that a recording adds up, if it has several. */
export interface Service {
  processes: ProcessRow[];
  /** The one whose heaps, collections and settings the page shows. */
  featured: string;
  caveats: string[];
}

/** Edge 0 is at `start`, each further one is `step` seconds later, and edge `steps` is at `end`. */
export interface Grid {
  start: number;
  end: number;
  step: number;
  steps: number;
  hasFrom: boolean;
  hasTo: boolean;
}

export const HOLDING_FIELDS = ["resident", "committed", "reserved", "swap", "huge", "lazyFree", "hugetlb"] as const;
export type HoldingField = (typeof HOLDING_FIELDS)[number];

/** One number for each edge of the grid. A change is the difference of two levels. */
export interface LedgerRow extends Columns<HoldingField | "level"> {
  name: string;
  parts?: LedgerRow[];
}

export interface LedgerData {
  owners: LedgerRow[];
  total: LedgerRow;
  /** Whether each edge is between two censuses, and what to say then. */
  isInterpolated: Column;
  interpolated: string;
}

export interface HistoryData {
  ledgers: Columns<"time" | "cgroupUsage" | "cgroupLimit"> & { owners: { name: string; resident: Column }[] };
  collections: Columns<"time" | "longestPause" | "gaps"> & { counts: Column[]; sizes: Column[] };
  followsCollections: boolean;
  /** Whether there is only one ledger, and one entry for all collections, in each step. */
  isThinned: boolean;
}

/** The marks of one name. Where several spans or events make one mark, `isPartial` and `labels` are the longest's. */
export interface LaneData extends Columns<"start" | "end" | "count" | "longest" | "isPartial"> {
  name: string;
  provider: string;
  isSpan: boolean;
  labels: Pair[][];
}

export interface LanesData {
  shown: LaneData[];
  omitted: number;
}

export interface MetricInfo {
  name: string;
  meaning: string;
  isCount: boolean;
  unit: "bytes" | "count" | "nanoseconds";
  hasAges: boolean;
  /** What its samples count beside their value. */
  noun: string;
  doubts: string[];
}

/** The state of malloc at the end of one step. */
export interface PeakStep {
  edge: number;
  time: number;
  live: number;
  peakTime: number | null;
}

export interface RecordedMetric extends MetricInfo {
  /** A sample is a stack with its labels, and has the next `cells` cells. */
  samples: Columns<"stack" | "labels" | "isEstimate" | "cells">;
  /** A change in the step that ends at edge `at`, to memory that was born `age` steps earlier. */
  cells: Columns<"at" | "age" | "value" | "milliObjects">;
  peaks?: PeakStep[];
}

/** Some stacks, each with the index of its row in the text report. */
export interface CulpritsData extends Columns<"stack" | "culprit"> {
  count: number;
  /** By index, for those whose stacks alone do not tell it. */
  described: Record<string, { name: string | null; source: string | null }>;
}

export interface ComparedMetric extends MetricInfo {
  /** Those whose change is real. */
  culprits: CulpritsData;
  headline: string;
  /** By how many standard deviations a change must stand out from the luck of sampling. */
  threshold: number;
  samples: Columns<"stack" | "labels" | "before" | "after" | "milliObjects" | "milliDeviation" | "isNoise">;
}

export type StacksData = { names: string[]; files: string[]; labelSets: Pair[][] } & Columns<
  "kind" | "module" | "placeFunction" | "placeFile" | "placeLine" | "callerDistance" | "place"
> &
  Columns<"blamedStack" | "blamedHeight" | "blamedModule">;

export interface Side {
  subject: Subject;
  ledger: LedgerData | null;
}

export interface RecordingReport extends Side {
  service: Service | null;
  assessment: Assessment;
  contents: ContentsData | null;
  grid: Grid;
  history: HistoryData;
  lanes: LanesData;
  metrics: RecordedMetric[];
  /** `older` lists the stacks of memory that the program did not acquire during the recording. */
  culprits: { common: CulpritsData; byMetric: Partial<Record<string, CulpritsData>>; older: Column };
  stacks: StacksData;
}

export interface DiffReport {
  sides: [Side, Side];
  /** The options that chose a part of both. */
  range: Pair[];
  contents: ContentsData | null;
  /** The change in the contents, in one sentence. */
  contentsHeadline: string | null;
  /** Functions by name, each with its lines in the later recording. */
  lines: [string, string[]][];
  /** The tab that it opens on. */
  tab: string;
  metrics: ComparedMetric[];
  stacks: StacksData;
}

export type Report = RecordingReport | DiffReport;
