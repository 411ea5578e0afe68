// For xtask/bench/page.rs: prints how long a page takes to open and to answer, by the page's own clock.

import { inBrowser, totals } from "./support.js";

/** Seconds until the frame after a change to a control. */
const answer = (page, selector, property, value) =>
  page.$eval(
    selector,
    async (control, [property, value]) => {
      const start = performance.now();
      control[property] = value;
      for (const type of ["input", "change"]) control.dispatchEvent(new Event(type));
      await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      return (performance.now() - start) / 1000;
    },
    [property, value],
  );

/** Notes the time of the frame in which the flame graph is first drawn. From then on the page can be used. */
function watchForTheGraph() {
  const look = () => {
    if (document.querySelector("#flame .legend span")) setTimeout(() => (window.drawnAt = performance.now()));
    else requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
}

await inBrowser(async (open, page) => {
  await page.addInitScript(watchForTheGraph);
  await open(process.argv[2]);
  await totals(page);
  const [drawn, idle] = await page.evaluate(() => [window.drawnAt, performance.now()]);
  const figures = {
    "from opening to drawn, s": drawn / 1000,
    "to every tab's total, s": idle / 1000,
    "its time step, s": Number(await page.getAttribute("#from", "step")),
    "a search, s": await answer(page, "#search", "value", "Type1"),
    "clearing it, s": await answer(page, "#search", "value", ""),
    "inverting, s": await answer(page, "label:has-text('Invert') input", "checked", true),
    "a new range, s": await answer(page, "#from", "value", "120"),
  };
  console.log(JSON.stringify(figures));
});
