// Stacks and findings as text for a ticket. A name from the recording must not become a link or an image there.

import type { Finding, RecordingReport } from "../data/report";
import type { Stacks } from "../model/stacks";
import { splitAtCode } from "./dom";
import { size, splitNextStep } from "./format";
import { describe } from "./header";

/** One frame to a line, from the leaf to the root, as in a stack trace. */
export const stackText = (stacks: Stacks, stack: number): string =>
  stacks
    .frames(stack)
    .map(({ fn, source }) => `${stacks.name(fn)}${source && `  ${source}`}`)
    .join("\n");

const escaped = (text: string) => text.replace(/[\\`*_[\]<>&~|$]/g, "\\$&");

/** Backticks in `text` mark code, which therefore has none. */
const markdown = (text: string) =>
  splitAtCode(text)
    .map((part, index) => (index % 2 ? `\`${part}\`` : escaped(part)))
    .join("");

/** The fence is longer than any run of backticks in `text`. */
function codeBlock(text: string): string {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}\n${text}\n${fence}`;
}

export function findingText({ subject, assessment }: RecordingReport, stacks: Stacks, finding: Finding): string {
  const bytes = finding.bytes > 0 ? `, ${size(finding.bytes)}` : "";
  const host = subject.facts.find(([name]) => name === "host")?.[1];
  const circumstances = [`${finding.confidence} confidence`, describe(subject), host && `on ${host}`];
  const nextSteps = assessment.nextSteps.map(splitNextStep);
  const paragraphs = [
    `### ${finding.kind}${bytes}, in ${escaped(finding.whereabouts ?? subject.comm)}`,
    escaped(circumstances.filter(Boolean).join(" \u00b7 ")),
    `**Seen:** ${markdown(finding.summary)}`,
    finding.holder.length > 0 && `**Held by:**\n\n${codeBlock(finding.holder.join("\n> "))}`,
    finding.stack > 0 && `**Stack**, innermost first:\n\n${codeBlock(stackText(stacks, finding.stack))}`,
    `**Fix:** ${markdown(finding.advice)}`,
    ...nextSteps.flatMap(([words, command]) => [`**Next:** ${markdown(words.trim())}`, command && codeBlock(command)]),
  ];
  return `${paragraphs.filter(Boolean).join("\n\n")}\n`;
}
