// The ends of ranges, on a short recording, on one so long that the page counts in steps of 2 s, and on one whose
// censuses are 10 s apart. Each leaks 1 MiB a second.

import assert from "node:assert/strict";
import { drag, folded, inBrowser, json, memsampler, tableRows, totals, valueOf, write } from "./support.js";

const [short, long, sparse] = process.argv.slice(2);

/** As JSON and the folded format count. */
const EVERYTHING = "older=1&all=1";

async function choose(page, from, to) {
  for (const [field, value] of [
    ["#from", ""],
    ["#to", to],
    ["#from", from],
  ]) {
    await page.fill(field, String(value));
    await page.press(field, "Enter");
  }
  return (await page.textContent("#command"))
    .replace(/^.* malloc-live| --format.*/g, "")
    .split(" ")
    .slice(1);
}

async function assertSame(page, recording, options, metrics) {
  const report = json("report", recording, ...options);
  const found = await totals(page);
  assert.equal(found.length, metrics);
  for (const [metric, total] of found) assert.equal(total, report.totals[metric], `${metric} ${options.join(" ")}`);
  assert.equal(await valueOf(page, "#ledger tfoot td + td"), report.ledger.rss_change);
  const gcs = [0, 1, 2].map((generation) => report.gc.filter((gc) => gc.generation === generation).length);
  const line = gcs.map((count, generation) => `${count.toLocaleString("en-US")} gen${generation} `).join("");
  assert.ok((await page.textContent("#collections")).startsWith(line), line);
}

await inBrowser(async (open) => {
  const page = await open(write("report", short), EVERYTHING);
  for (const [from, to] of [
    ["", ""],
    [0, ""],
    ["", 3],
    [2, 3],
    [3, 4],
    [39, ""],
  ]) {
    const options = await choose(page, from, to);
    assert.equal(options.includes("--from"), from !== "");
    await assertSame(page, short, options, 10);
    // A function that calls itself counts once.
    const walk = (await tableRows(page)).find(({ name }) => name === "Shop.Tree.Walk()")?.total ?? 0;
    assert.equal(
      walk,
      folded(short, options, (frames) => frames.includes("Shop.Tree.Walk()")),
    );
  }

  await choose(page, 10, 20);
  const leak = (await tableRows(page)).find(({ name }) => name.startsWith("Shop.Leak."));
  assert.deepEqual([leak.total, leak.count, leak["mean size"], leak.age], [10 << 20, 10, 1 << 20, 5]);

  const query = ["--from", "7", "--to", "33", "--where", "thread=worker", "--ignore", "Leak"];
  await open(write("report", short, ...query), EVERYTHING);
  await assertSame(page, short, query, 10);
  await assertSame(page, short, await choose(page, 12, 30), 10);

  await open(write("report", long), EVERYTHING);
  assert.match(await page.textContent("#caveats"), /steps of 2s.*one ledger/);
  assert.deepEqual(await choose(page, 1000.6, 3003.2), ["--from", "1000s", "--to", "3004s"]);
  await assertSame(page, long, ["--from", "1000s", "--to", "3004s"], 10);

  await open(write("report", sparse));
  assert.equal(await page.locator("#interpolated").count(), 0);
  for (const [from, to] of [
    [12, 14],
    [19, 22],
    [20, 21],
    [20, 30],
  ]) {
    await drag(page, from / 40, to / 40);
    assert.equal(await valueOf(page, "#ledger tfoot td + td"), (to - from) << 20);
    assert.equal(await page.locator("#interpolated").count(), Number(to % 10 > 0));
    const text = memsampler("report", sparse, "--from", String(from), "--to", String(to));
    assert.match(text, new RegExp(`RSS .* \\+${to - from}\\.0 MiB`));
    assert.equal(text.includes("interpolated"), to % 10 > 0);
  }
});
