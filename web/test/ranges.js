// The page sums a range by itself. Here it must agree with the command, on a short recording and on one so long that
// the page counts in steps of 2 s.

import assert from "node:assert/strict";
import { folded, inBrowser, json, tableRows, totals, valueOf, write } from "./support.js";

const [short, long] = process.argv.slice(2);

async function choose(page, from, to) {
  for (const [field, value] of [
    ["#from", ""],
    ["#to", to],
    ["#from", from],
  ]) {
    await page.fill(field, String(value));
    await page.press(field, "Enter");
  }
  return (await page.textContent("#options")).split(" ").slice(2);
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
  const page = await open(write("report", short));
  let seed = 1;
  const random = (bound) => (seed = (seed * 48_271) % 0x7fff_ffff) % bound;
  const randomRanges = Array.from({ length: 4 }, () => random(39)).map((from) => [from, from + 1 + random(40 - from)]);
  for (const [from, to] of [["", ""], [0, ""], ["", 3], [2, 3], [3, 4], [39, ""], ...randomRanges]) {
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
  await open(write("report", short, ...query));
  await assertSame(page, short, query, 10);
  await assertSame(page, short, await choose(page, 12, 30), 10);

  await open(write("report", long));
  assert.match(await page.textContent("#caveats"), /steps of 2s.*one ledger/);
  assert.deepEqual(await choose(page, 1000.6, 3003.2), ["--from", "1000s", "--to", "3004s"]);
  await assertSame(page, long, ["--from", "1000s", "--to", "3004s"], 10);
});
