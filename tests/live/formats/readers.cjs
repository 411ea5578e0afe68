// `node readers.cjs speedscope|svg FILE` opens a report as its readers do, and prints what they see as JSON.
const fs = require("node:fs");

const readers = {
  speedscope(path) {
    const schema = require("speedscope/dist/release/file-format-schema.json");
    const validate = new (require("ajv"))().compile(schema);
    const file = JSON.parse(fs.readFileSync(path, "utf8"));
    if (!validate(file)) throw new Error(JSON.stringify(validate.errors));
    if (validate({ ...file, profiles: [{}] })) throw new Error("the schema accepts anything");
    const [{ samples, weights, unit }] = file.profiles;
    const names = (sample) => sample.map((frame) => file.shared.frames[frame].name);
    return { unit, stacks: samples.map((sample, index) => [names(sample), weights[index]]) };
  },

  // The boxes that show, with their widths: at first, and after a click on the last.
  async svg(path) {
    const folders = process.env.PATH.split(":");
    const executablePath = process.env.CHROMIUM ?? folders.map((folder) => `${folder}/chromium`).find(fs.existsSync);
    const browser = await require("playwright-core").chromium.launch({ executablePath, timeout: 90_000 });
    try {
      const page = await browser.newPage();
      await page.goto(`file://${path}`);
      const boxes = page.locator("#frames > svg:visible");
      const describe = (box) => [box.firstChild.textContent.split("\n")[0], parseFloat(box.getAttribute("width"))];
      const look = async () => Promise.all((await boxes.all()).map((box) => box.evaluate(describe)));
      const before = await look();
      await boxes.last().locator("text").click();
      const tags = await page.evaluate(() => [...document.querySelectorAll("*")].map((element) => element.localName));
      const count = (tag) => tags.filter((one) => one === tag).length;
      return { before, after: await look(), scripts: count("script"), errors: count("parsererror") };
    } finally {
      await browser.close();
    }
  },
};

Promise.resolve(readers[process.argv[2]](process.argv[3])).then((seen) => console.log(JSON.stringify(seen)));
