// The data that userspace/render/src/html.rs writes into the page. It is no promise: both sides change together.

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
  stack: number;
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

export interface HistoryData {
  ledgers: Columns<"time" | "rss" | "cgroupUsage" | "cgroupLimit"> & {
    owners: ({ name: string } & Columns<HoldingField>)[];
  };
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

export interface ComparedMetric extends MetricInfo {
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
  history: HistoryData;
}

export interface RecordingReport extends Side {
  service: Service | null;
  findings: Finding[];
  verdict: "problem" | "healthy" | "unexplained" | "too-short";
  headline: string;
  remark: string | null;
  nextSteps: string[];
  grid: Grid;
  lanes: LanesData;
  metric: string;
  metrics: RecordedMetric[];
  stacks: StacksData;
}

export interface DiffReport {
  sides: [Side, Side];
  metric: string;
  metrics: ComparedMetric[];
  stacks: StacksData;
}

export type Report = RecordingReport | DiffReport;
