// Numbers as the text report writes them.

import type { MetricInfo } from "../data/report";
import type { Sum } from "../model/sum";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const grouped = new Intl.NumberFormat("en-US");

export function size(bytes: number): string {
  let power = 0;
  for (; Math.abs(bytes) >= 999.5 && power < UNITS.length - 1; power++) bytes /= 1024;
  return `${bytes.toFixed(power > 0 && Math.abs(bytes) < 99.95 ? 1 : 0)} ${UNITS[power] ?? ""}`;
}

export const count = (number: number): string => grouped.format(Math.round(number) || 0);
export const plural = (number: number, noun: string): string => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const signed = (number: number, write: (number: number) => string): string =>
  number === 0 ? "0" : `${number > 0 ? "+" : "\u2212"}${write(Math.abs(number))}`;

/** The class that colours a change. */
export const trend = (change: number): string => (change > 0 ? "grew" : change < 0 ? "shrank" : "same");

export function percent(part: number, whole: number): string {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 0.1 ? "<0.1%" : `${share.toFixed(share > 0 && share < 9.95 ? 1 : 0)}%`;
}

export function time(seconds: number): string {
  if (seconds < 1) return `${(seconds * 1e3).toFixed(seconds > 0 && seconds < 0.0095 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${(seconds / 60).toFixed(0)} min`;
  return seconds < 172_800 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86_400).toFixed(0)} days`;
}

/** The same for what may be far shorter than a millisecond. */
export function duration(seconds: number): string {
  if (seconds < 0.9995e-6) return `${(seconds * 1e9).toFixed(0)} ns`;
  return seconds < 0.9995e-3 ? `${(seconds * 1e6).toFixed(0)} \u00b5s` : time(seconds);
}

/** A point on the timeline, as `--from` takes it: `12s`, `5m30s` or `1h`. */
export function moment(seconds: number): string {
  const tenths = Math.round(seconds * 10);
  const parts = [`${Math.floor(tenths / 36_000)}h`, `${Math.floor(tenths / 600) % 60}m`, `${(tenths % 600) / 10}s`];
  return parts.filter((part) => parseFloat(part) > 0).join("") || "0s";
}

export const unitOf = (metric: MetricInfo) => (metric.isCount ? count : size);

/** A value, marked if it is an estimated size, or in a diff its change. */
export function amount(metric: MetricInfo, sum: Sum, isDiff: boolean): string {
  if (isDiff) return signed(sum.change, unitOf(metric));
  return `${sum.isEstimate && !metric.isCount ? "~" : ""}${unitOf(metric)(sum.value)}`;
}

/** Births are known to the second at best. */
export const age = (seconds: number): string =>
  seconds === Infinity ? "older" : seconds < 1 ? "<1 s" : seconds < 120 ? `${seconds.toFixed(0)} s` : time(seconds);

export const shellWord = (word: string): string =>
  /^[\w=.,:/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
