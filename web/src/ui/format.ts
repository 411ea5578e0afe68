// Numbers as the text report writes them.

import type { MetricInfo } from "../data/report";
import type { Sum } from "../model/sum";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const grouped = new Intl.NumberFormat("en-US");

/** As the command rounds: a half goes to the even digit, so that 1.25 is 1.2. */
function fixed(number: number, decimals: number): string {
  const isHalf = Math.abs(number * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;
  return (isHalf ? (2 * Math.round((number * scale) / 2)) / scale : number).toFixed(decimals);
}

export function size(bytes: number): string {
  let power = 0;
  for (; Math.abs(bytes) >= 999.5 && power < UNITS.length - 1; power++) bytes /= 1024;
  return `${fixed(bytes, power > 0 && Math.abs(bytes) < 99.95 ? 1 : 0)} ${UNITS[power] ?? ""}`;
}

export const count = (number: number): string => grouped.format(Math.round(number) || 0);
export const plural = (number: number, noun: string): string => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Such as `the first 200 of 3,021 types`. */
export const firstOf = (shown: number, length: number, noun: string): string =>
  `${length > shown ? `the first ${shown} of ` : ""}${plural(length, noun)}`;

export const signed = (number: number, write: (number: number) => string): string =>
  number === 0 ? "0" : `${number > 0 ? "+" : "\u2212"}${write(Math.abs(number))}`;

/** The class that colours a change. */
export const trend = (change: number): string => (change > 0 ? "grew" : change < 0 ? "shrank" : "same");

export function percent(part: number, whole: number): string {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 0.1 ? "<0.1%" : `${fixed(share, share > 0 && share < 9.95 ? 1 : 0)}%`;
}

export function time(seconds: number): string {
  if (seconds < 1) return `${fixed(seconds * 1e3, seconds > 0 && seconds < 0.0095 ? 1 : 0)} ms`;
  if (seconds < 120) return `${fixed(seconds, 1)} s`;
  if (seconds < 7200) return `${fixed(seconds / 60, 0)} min`;
  return seconds < 172_800 ? `${fixed(seconds / 3600, 1)} h` : `${fixed(seconds / 86_400, 0)} days`;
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

const WRITERS = { bytes: size, count, nanoseconds: (nanoseconds: number) => time(nanoseconds / 1e9) };

export const unitOf = (metric: MetricInfo): ((value: number) => string) => WRITERS[metric.unit];

/** A value, marked if it is an estimated size, or in a diff its change. */
export function amount(metric: MetricInfo, sum: Sum, isDiff: boolean): string {
  if (isDiff) return signed(sum.change, unitOf(metric));
  return `${sum.estimates > 0 && !metric.isCount ? "~" : ""}${unitOf(metric)(sum.value)}`;
}

/** Births are known to the second at best. */
export const age = (seconds: number): string =>
  seconds === Infinity ? "older" : seconds < 1 ? "<1 s" : seconds < 120 ? `${seconds.toFixed(0)} s` : time(seconds);

/** The words of a next step, and the command that it ends in, if any. */
export function splitNextStep(text: string): [string, string | undefined] {
  const [words = "", command] = text.split(/(?=sudo memsampler )/, 2);
  return [words, command];
}
