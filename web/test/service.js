// The page of a service has a row for each process, and its finding names the processes that have it.

import assert from "node:assert/strict";
import { fitsTheWindow, inBrowser, json, press, runOffered, tabTo, totals, valueOf, visit, write } from "./support.js";

const [recording] = process.argv.slice(2);
const report = json("report", recording);

await inBrowser(async (open) => {
  const page = await open(write("report", recording));
  const pids = await page.locator("#processes tbody td:nth-child(2)").allTextContents();
  assert.deepEqual(pids.toSorted(), report.processes.map(({ pid }) => String(pid)).toSorted());
  assert.ok((await page.textContent(".finding")).includes(`in pids ${report.findings[0].pids.join(", ")}`));
  assert.match(await page.textContent(".finding .stack mark"), /sign_cookie/);
  await visit(page, "view=malloc-live&older=1");
  for (const [metric, total] of await totals(page)) assert.equal(total, report.totals[metric], metric);
  await visit(page, "view=malloc-live");
  await tabTo(page, "#processes tbody tr");
  await press(page, "ArrowDown", "Enter");
  assert.equal(await page.textContent("#evidence .chip"), `pid=${pids[1]}`);
  const own = json("report", recording, "--pid", pids[1]).totals["malloc-live"];
  assert.ok(own > 0);
  assert.equal(await valueOf(page, "[data-metric=malloc-live] strong"), own);
  assert.equal(JSON.parse(await runOffered(page, [recording], "--format json")).totals["malloc-live"], own);
  assert.ok(await fitsTheWindow(page));
});
