// Puts the page together. This runs before the data has arrived, so that it can tell when the file was cut short.

import { DamagedFile, load } from "./data/load";
import { Stacks } from "./model/stacks";
import { diffPage } from "./ui/diff-page";
import { h } from "./ui/dom";
import { recordingPage } from "./ui/recording-page";

/** Takes the place of the message that the page has while it loads. */
function show(element: HTMLElement) {
  document.getElementById("loading")?.replaceWith(element);
}

async function main() {
  const { report, columns } = await load();
  const stacks = new Stacks(report.stacks, columns);
  const parts = "sides" in report ? diffPage(report, stacks, columns) : recordingPage(report, stacks, columns);
  show(h("main", {}, ...parts));
}

function fail(error: unknown) {
  const isDamaged = error instanceof DamagedFile && "DecompressionStream" in window;
  const text = isDamaged
    ? "This file was cut short or damaged. Copy it again, or write it again with: memsampler report FILE.msrec -o FILE.html"
    : `This report cannot be shown (${String(error)}). Open it in a browser from 2024 or later.`;
  show(h("p", { role: "alert" }, text));
  if (!isDamaged) reportError(error);
}

addEventListener("DOMContentLoaded", () => void main().catch(fail));
