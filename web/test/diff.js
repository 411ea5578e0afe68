// Two recordings in which only one leak differs by more than the luck of sampling: by 80 MiB.

import assert from "node:assert/strict";
import { folded, hasColour, inBrowser, json, runOffered, stored, tableRows, valueOf, write } from "./support.js";

const [before, after] = process.argv.slice(2);
const GROWTH = 80 << 20;

await inBrowser(async (open) => {
  const page = await open(write("diff", before, after));
  assert.match(await page.textContent("#headline"), /^malloc-live grew most in Shop\.Leak\..*, by 80\.0 MiB/);
  assert.equal(await valueOf(page, "[data-metric=malloc-live] strong"), folded(after, []) - folded(before, []));
  assert.equal(await valueOf(page, "#ledger tfoot td:last-child"), GROWTH);
  const [leak, ...others] = await tableRows(page);
  assert.deepEqual([leak.change, leak.before, leak.after], [GROWTH, 40 << 20, 120 << 20]);
  assert.notEqual(others.find(({ name }) => name === "Shop.Tree.Walk()").change, 0);
  assert.equal(await page.locator("#functions tr:has-text('Tree.Walk') :is(.grew, .shrank)").count(), 0);

  // The line is the later recording's, and its file can be searched for.
  assert.match(await page.textContent("#functions tbody th"), / <b>.*:7/);
  assert.match(await page.textContent("[aria-label^=Lines]"), /^<b>.*:7\+80\.0 MiB$/);
  await page.fill("#search", "<b>");
  assert.equal(await valueOf(page, "#matched"), GROWTH);
  await page.fill("#search", "");

  // Noise takes no width until it is asked for.
  const rightmost = async () => {
    await page.focus("#flame canvas");
    for (const key of ["Escape", "ArrowDown", "ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
    return page.textContent("#flame .status");
  };
  assert.match(await rightmost(), /^Shop\.Leak\..*\+80\.0 MiB, from 40\.0 MiB to 120 MiB$/);
  await page.check("text=Width by size");
  assert.match(await rightmost(), /^Shop\.Tree\.Walk.*within sampling noise$/);

  await open(write("diff", after, before, "--group-by", "thread"));
  assert.equal(await valueOf(page, "#functions tr:has-text('Leak.') td.shrank"), -GROWTH);
  assert.equal(await page.locator("#functions tr:has-text('[thread=worker]')").count(), 1);

  await open(write("diff", before, after, "--from", "10", "--to", "20"), "group=module");
  const { total, groups } = JSON.parse(await runOffered(page, [before, after], "--format json"));
  assert.equal(await valueOf(page, "[data-metric=malloc-live] strong"), total.change);
  const rows = await tableRows(page);
  assert.ok(groups.length > 0);
  for (const { name, change } of groups)
    assert.equal(rows.find((row) => row.name === `[module=${name}]`).change, change);

  const java = stored("java-sessions");
  await open(write("diff", stored("java-churn"), java));
  const [grown] = json("diff", stored("java-churn"), java).contents.types;
  await page.click("#contents-tab");
  assert.ok((await page.textContent("#headline")).includes(`${grown.type} grew most`));
  assert.equal((await tableRows(page, "#types")).find(({ name }) => name === grown.type).change, grown.bytes_change);

  await open(write("diff", before, before));
  assert.match(await page.textContent("#flame .status"), /^No stack changed/);
  assert.ok(!(await hasColour(page, "#flame canvas", "grew-fill")));
});
