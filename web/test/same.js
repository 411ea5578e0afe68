// The page and the command that it offers must give the same numbers, for any metric, range, filter and grouping. The
// recordings are a made-up one that has every metric, and real ones with wrappers of malloc, nameless code, methods that
// call several libraries, and memory from before the attach.

import assert from "node:assert/strict";
import { foldedStacks, inBrowser, json, runOffered, seeded, stored, sumOf } from "./support.js";
import { tableRows, totals, valueOf, visit, write } from "./support.js";

const [madeUp] = process.argv.slice(2);
/** Each with the number of views to compare. */
const RECORDINGS = [
  [madeUp, 16],
  [stored("c-wrapper"), 6],
  [stored("dotnet-streams"), 6],
  [stored("go-series"), 4],
];
const random = seeded(7);
const pick = (choices) => choices[random(choices.length)];
const isOlder = (frames) => frames.some((name) => name === "[before attach]" || name === "[diagnostics]");
const withoutMark = (amount) => amount.replace("~", "");
const values = (page, selector) => page.$$eval(selector, (options) => options.map((option) => option.value));

async function chooseAtRandom(page, seconds, metric) {
  const view = new URLSearchParams({ view: metric });
  const from = random(seconds - 1);
  if (random(3) > 0) view.set("from", from);
  if (random(3) > 0) view.set("to", from + 1 + random(seconds - from));
  await visit(page, view);
  // The command takes a label as it is, and the page has it with escapes.
  const filters = (await values(page, "#where optgroup option")).filter((label) => !label.includes("\\"));
  if (filters.length > 0 && random(2) > 0) await page.selectOption("#where", pick(filters));
  if (random(3) === 0) await page.selectOption("#group", pick((await values(page, "#group option")).slice(1)));
}

/** The text has the total, what is older, and the first few culprits or groups. Returns how many of those. */
async function assertSameAsText(page, recording, metric) {
  const text = await runOffered(page, [recording]);
  const total = await page.textContent(`[data-metric=${metric}] strong`);
  assert.equal(text.match(new RegExp(`^${metric}  ~?([\\d.,]+(?: \\w*B)?)`, "m"))?.[1], withoutMark(total), text);
  const older = text.match(/([\d.]+ \w*B) +more from \[before attach]/)?.[1] ?? "0";
  assert.equal(older, (await valueOf(page, "#older")) > 0 ? withoutMark(await page.textContent("#older")) : "0");

  const key = await page.inputValue("#group");
  const rows = (await tableRows(page)).filter(({ name }) => !key || name.startsWith(`[${key}=`));
  const lines = [...text.split("\nby type")[0].matchAll(/^ +~?([\d.,]+(?: \w*B)?) +\d+% (.*)$/gm)];
  assert.deepEqual(
    lines.map(([, amount]) => amount),
    rows.slice(0, lines.length).map((row) => withoutMark(row.text)),
    text,
  );
  for (const [, amount, rest] of lines) {
    const nameOf = ({ name }) => (key ? name.slice(key.length + 2, -1) : name);
    const isIt = (row) => withoutMark(row.text) === amount && `${rest}  `.includes(` ${nameOf(row)}  `);
    assert.ok(rows.some(isIt), `${amount} ${rest} in ${JSON.stringify(rows)}`);
  }
  return lines.length;
}

/** The other formats have exact numbers, for the ledger and for every function and group. */
async function assertSameToTheByte(page, recording, metric) {
  const report = JSON.parse(await runOffered(page, [recording], "--format json"));
  const ledger = await tableRows(page, "#ledger");
  for (const { owner, resident, resident_change: change } of report.ledger.owners) {
    const row = ledger.find(({ name }) => name === owner);
    assert.deepEqual([row?.resident ?? 0, row?.change ?? 0], [resident, change], owner);
  }
  assert.equal(ledger.at(-1).change, report.ledger.rss_change);
  const total = await valueOf(page, `[data-metric=${metric}] strong`);
  assert.equal(total + (await valueOf(page, "#older")), report.totals[metric]);

  const stacks = foldedStacks(await runOffered(page, [recording], "--format folded"));
  await page.click("text=All functions");
  for (const { name, total } of await tableRows(page)) {
    const passes = (frames) => frames.includes(name.replaceAll(";", ":")) && !isOlder(frames);
    assert.equal(total, sumOf(stacks, passes), name);
  }
}

await inBrowser(async (open) => {
  for (const [recording, views] of RECORDINGS) {
    const seconds = Math.floor(json("report", recording).recording.to_seconds);
    const page = await open(write("report", recording));
    const metrics = (await totals(page)).map(([metric]) => metric);
    let lines = 0;
    for (let view = 0; view < views; view++) {
      const metric = view % 2 ? pick(metrics) : pick(["malloc-live", "malloc-live", "resident"]);
      await chooseAtRandom(page, seconds, metric);
      try {
        lines += await assertSameAsText(page, recording, metric);
        await assertSameToTheByte(page, recording, metric);
      } catch (cause) {
        throw new Error(page.url(), { cause });
      }
    }
    assert.ok(lines >= views / 2, `only ${lines} lines of ${recording} were compared`);
  }
});
