// The view in the page's address, links that do not fit, and files that were cut short.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { chosenTab, drag, inBrowser, press, seeded, stored, travel, visit, write } from "./support.js";

const RECORDING = stored("dotnet-streams");
const fragmentOf = (page) => page.evaluate(() => location.hash.slice(1));

/** All that the reader sees of the choices, and of what follows from them. */
async function viewOf(page) {
  await page.mouse.move(0, 0);
  return page.evaluate(() => {
    document.activeElement.blur();
    const shown = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
    const texts = shown("#memory, .tabs [aria-pressed=true], .chip, .scope, .status, .listing, .detail");
    return {
      texts: texts.map((element) => element.textContent),
      fields: shown("input, select").map((field) => (field.type === "checkbox" ? field.checked : field.value)),
      chosen: shown("[aria-current]").map((element) => element.dataset.key),
    };
  });
}

async function everyStepIsInTheHistory(open, path) {
  const page = await open(path);
  const steps = [
    () => page.click("[data-metric=resident]"),
    () => page.check("text=Add older memory"),
    () => drag(page, 0.2, 0.7),
    () => page.click("#ledger tbody tr"),
    () => page.selectOption("#where", "owner=malloc"),
    () => page.selectOption("#group", "thread"),
    async () => {
      await page.focus("#flame canvas");
      await press(page, "ArrowDown", "ArrowDown", "ArrowDown", "Enter");
    },
    () => page.uncheck("text=Fold framework"),
    () => page.check("text=Invert"),
    // This is one step, however many keys it takes, and so is a run of arrow keys.
    () => page.locator("#search").pressSequentially("arch.ve"),
    () => page.click("text=Culprits"),
    async () => {
      await page.focus("#functions tbody tr");
      await press(page, "ArrowDown", "ArrowDown");
    },
    () => page.click("#contents-tab"),
    () => page.click("#types tbody tr:not([aria-current])"),
    () => page.click("#holders tbody tr"),
  ];
  const visited = [{ fragment: await fragmentOf(page), view: await viewOf(page) }];
  for (const step of steps) {
    await step();
    const view = await viewOf(page);
    assert.notDeepEqual(view, visited.at(-1).view, String(step));
    visited.push({ fragment: await fragmentOf(page), view });
  }
  assert.equal(visited[0].fragment, "");
  assert.match(visited[10].fragment, /^view=resident&to=\d+&from=\d+&.*where=owner%3Dmalloc&group=thread&search=arch/);
  for (const { view } of visited.toReversed().slice(1)) {
    await travel(page, -1);
    assert.deepEqual(await viewOf(page), view);
  }
  await travel(page, 7);
  assert.deepEqual(await viewOf(page), visited[7].view);
  for (const { fragment, view } of [visited[10], visited.at(-1)]) {
    assert.deepEqual(await viewOf(await open(path, fragment)), view, fragment);
    assert.equal(await page.locator("#notice").count(), 0);
  }
  return visited.map(({ fragment }) => fragment);
}

async function aStaleLinkKeepsWhatFits(open, fragment) {
  const page = await open(write("report", stored("c-error-path")), fragment);
  assert.match(await page.textContent("#notice"), /left out of the link: zoom\.$/);
  assert.match(await page.textContent("#command"), /--metric resident --from \d+s --to \d+s --where owner=malloc/);
}

async function aBadLinkDoesNoHarm(open, path, goodOnes) {
  const page = await open(path);
  const plain = await viewOf(page);
  for (const fragment of [
    "view=__proto__&timeline=constructor&group=toString&owner=x&holder=0&type=-1&invert=yes",
    "from=-5&to=NaN",
    "from=1e999&to=0",
    "from=99999&zoom=root.folded&zoom=anywhere.whole..&zoom=%00",
    "where=a%3D%3B+rm+-rf+x&where=thread&__proto__=1&%E0%A4%A&&==",
    `search=${"x".repeat(70_000)}`,
  ]) {
    await visit(page, fragment);
    assert.deepEqual(await viewOf(page), plain, fragment.slice(0, 99));
    assert.match(
      await page.textContent("#notice"),
      /^What does not fit this report was left out of the link: [a-z, ]+\.$/,
    );
  }
  await visit(page, new URLSearchParams({ search: "<img src=x onerror=alert(1)>", in: "<img src=x>" }));
  assert.equal(await page.locator("img").count(), 0);

  // Any of these would backtrack for years.
  for (const search of ["(.+)+!", "(.|.){40}!", ".*.*.*.*.*.*.*.*.*.*.*.*!", `${"(.|.)".repeat(38)}!`]) {
    for (const view of ["malloc-live", "contents"]) {
      await visit(page, new URLSearchParams({ view, search }));
      assert.ok(await page.isVisible("#withheld:visible"), search);
    }
  }
  await page.press("#search", "Home");
  await page.press("#search", ".");
  assert.ok(await page.isVisible("#withheld:visible"));
  await visit(page, new URLSearchParams({ search: "(Archive|Drive)(State|<|\\()" }));
  await page.click("#withheld:visible button");
  assert.match(await page.textContent("#matched"), /^~.* matches/);

  const random = seeded(3);
  const parameters = goodOnes.flatMap((fragment) => fragment.split("&"));
  const mangled = (text) => (random(4) > 0 ? text : text.slice(0, random(text.length + 1)) + "9%.-"[random(4)]);
  for (let round = 0; round < 25; round++) {
    await visit(page, Array.from({ length: 8 }, () => mangled(parameters[random(parameters.length)])).join("&"));
    assert.ok(await chosenTab(page));
  }
}

async function aFileThatWasCutShortSaysSo(page, path) {
  const whole = readFileSync(path);
  const at = (text) => whole.indexOf(text);
  const cutPath = `${path}.cut.html`;
  // In the licences and the script, then in each part of the data and between them.
  const lengths = [at("<style>") - 99, at("<script>") + 999, at('id="report"') - 5, at('id="report"') + 99];
  lengths.push(at('<script type="application/gzip" id="columns"'), whole.length - 999, whole.length - 998);
  for (const length of lengths) {
    writeFileSync(cutPath, whole.subarray(0, length));
    await page.goto(`${pathToFileURL(cutPath).href}?${length}`);
    if (length > at('id="report"')) await page.waitForSelector("[role=alert]");
    assert.match(await page.innerText("body"), /^[^<{]*file was cut short[^<{]*$/, `after ${length} bytes`);
  }
}

await inBrowser(async (open) => {
  const path = write("report", RECORDING);
  const fragments = await everyStepIsInTheHistory(open, path);
  await aStaleLinkKeepsWhatFits(open, fragments[7]);
  await aBadLinkDoesNoHarm(open, path, fragments);
  await aFileThatWasCutShortSaysSo(await open(path), path);
});
