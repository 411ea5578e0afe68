// Recordings whose every name tries to be markup: a whole one, one with looks at its heap, two converted ones and a heap snapshot.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { copied, drag, fitsTheWindow, folded, hasColour, inBrowser } from "./support.js";
import { tableRows, totals, valueOf, write } from "./support.js";

const [whole, lookedAt, converted, withoutGcs, snapshot] = process.argv.slice(2);
const SPELLED = String.raw`</script><img src=x onerror=alert(1)><!--"'&amp;;\n\u{1b}[2J\u{202e}`;
const LEAK = `Shop.Leak.${SPELLED}`;

async function assertText(page, ...selectors) {
  for (const selector of selectors) assert.ok((await page.textContent(selector)).includes(SPELLED), selector);
  assert.equal(await page.locator("img, b").count(), 0);
  assert.ok(await fitsTheWindow(page));
}

await inBrowser(async (open) => {
  const path = write("report", whole);
  assert.ok(!readFileSync(path, "utf8").includes("onerror=alert"));
  const page = await open(path);
  assert.equal(await page.title(), `${SPELLED} \u00b7 memsampler`);
  await assertText(page, "h1", "header .muted", ".gist", ".stack ol", "#caveats", ".facts", "#detail h2", "#where");
  assert.match(await page.textContent("#caveats"), /3 stacks lost/);
  assert.match(await page.textContent(".finding"), /native-leak.*confidence.*Fix /);
  assert.match(await page.textContent("[aria-label=Lines]"), /^<b>.*:7/);
  for (const mark of ["grew", "gen2"]) assert.ok(await hasColour(page, "#timeline canvas", mark), mark);

  assert.deepEqual(await page.locator(".lane .muted").allTextContents(), ["40 spans, up to 500 ms", "40 events"]);
  assert.ok(await hasColour(page, ".lane canvas", "span"));
  const [lane, plot] = [page.locator(".lane canvas").first(), await page.locator(".u-over").boundingBox()];
  const box = await lane.boundingBox();
  assert.ok(Math.abs(box.x - plot.x) + Math.abs(box.width - plot.width) <= 2, "the lanes line up with the plot");
  await lane.hover({ position: { x: (box.width * 10.25) / 40, y: 4 } });
  assert.match(await page.textContent("#tooltip"), /at 10\.000 s, for 500 ms/);
  await assertText(page, "#tooltip", ".lane button");
  const all = await totals(page);
  await page.click(".lane button");
  assert.equal(await page.textContent(".chip"), `span=${SPELLED}`);
  assert.notDeepEqual(await totals(page), all);
  await page.click(".lane button");
  assert.deepEqual(await totals(page), all);

  await page.click("text=Show in the flame graph");
  assert.equal(await valueOf(page, "#detail > p"), 40 << 20);
  assert.equal(await page.textContent("#detail h2"), LEAK);
  assert.equal((await tableRows(page))[0].name, LEAK);
  await page.locator("#flame canvas").hover({ position: { x: 50, y: 52 } });
  await page.selectOption("#where", `thread=${SPELLED}`);
  await page.selectOption("#group", "thread");
  await page.locator("#flame canvas").hover({ position: { x: 50, y: 31 } });
  await assertText(page, "#tooltip", "#flame .status", ".chip");

  // Outside code, Markdown's marks are escaped.
  const ticket = await copied(page, () => page.click("text=Copy as Markdown"));
  assert.ok(ticket.includes(`\n${LEAK}  <b>`) && ticket.includes(String.raw`\<img src=x`), ticket);
  assert.doesNotMatch(ticket.replace(/^```\n[^]*?\n```$/gm, ""), /(?<!\\)[<[]/);

  const policy = await page.getAttribute("[http-equiv=Content-Security-Policy]", "content");
  assert.match(policy, /^default-src 'none'; script-src 'sha256-[^ ]+'; style-src 'sha256-[^ ]+'; img-src data:;/);

  await open(write("report", lookedAt), "view=contents");
  await page.hover("#treemap .tile");
  await assertText(page, "#treemap", "#tooltip", "#paths h2", "#paths ol", "#types", "#holders", ".hint");
  await page.click("#holders tbody tr");
  await assertText(page, ".chip");
  // However small it is.
  assert.equal((await tableRows(page, "#ledger")).find(({ name }) => name === "gc-heap").resident, 4096);

  for (const [recording, title] of [
    [converted, /^GC heap/],
    [withoutGcs, /cumulative/],
  ]) {
    await open(write("report", recording, "--metric", "gc-alloc"));
    assert.match(await page.textContent("#memory h2"), title);
    await drag(page, 0.25, 0.75);
    for (const [metric, total] of await totals(page)) {
      assert.equal(total, folded(recording, ["--metric", metric, "--from", "10s", "--to", "30s"]), metric);
    }
  }

  await open(write("report", snapshot));
  assert.deepEqual(await totals(page), [["gc-live", folded(snapshot, [])]]);
  assert.equal(await page.locator("#timeline").count(), 0);
  assert.ok(await hasColour(page, "#flame canvas", "user"));
});
