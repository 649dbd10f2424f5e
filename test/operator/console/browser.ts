import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { beforeAll, describe, expect } from "vitest";
import { startConsole } from "../../../src/operator/console/server.js";
import { cleanUp, startBroker } from "../../support/index.js";
import { openMarket } from "../market.js";

function isProgram(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

const executablePath =
  process.env.CHROMIUM ??
  ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)))
    .find(isProgram);

/** `describe` for tests that need Chromium. In CI, its absence fails them. They share one browser and one broker. */
export function describeBrowser(name, body) {
  const runs = Boolean(executablePath || process.env.CI);
  describe.skipIf(!runs)(runs ? name : `${name} (skipped: no chromium on PATH, and CHROMIUM is not set)`, () => {
    const shared = {
      browser: undefined,
      broker: undefined,
      market: (options = {}) => openMarket({ server: shared.broker, ...options }),
      visit: async (url, options = {}) => operate(await openPage(shared.browser, url, options)),
      async open({ bus }, hash = "", options = {}) {
        const { url, stop } = await startConsole(bus);
        cleanUp(stop);
        return shared.visit(url + hash, options);
      },
    };
    beforeAll(async () => {
      [shared.browser, shared.broker] = await Promise.all([launchBrowser(), startBroker()]);
    });
    body(shared);
  });
}

function operate(page) {
  return {
    page,
    dialog: page.getByRole("dialog"),
    panel: page.locator("aside"),
    press: (name, within = page) => within.getByRole("button", { name, exact: true }).click(),
    sees: (text, within = page) => within.getByText(text).first().waitFor(),
    buttons: (within) => within.getByRole("button").allTextContents(),
    /** Waits until the page has had a new answer to this question. */
    async refreshed(name) {
      await (
        await (await page.waitForRequest((request) => request.url().includes(`api/${name}?`))).response()
      )?.finished();
      await page.evaluate(() => new Promise(requestAnimationFrame));
    },
  };
}

async function launchBrowser() {
  const flags = "gpu quic background-networking component-update sync".split(" ");
  const browser = await chromium.launch({ executablePath, args: flags.map((flag) => `--disable-${flag}`) });
  cleanUp(() => browser.close());
  return browser;
}

/** The test fails if the page throws, breaks its content policy or asks another host for anything. */
async function openPage(browser, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const faults = [];
  page.setDefaultTimeout(40_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security Policy/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  cleanUp(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}
