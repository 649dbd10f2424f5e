import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { describe, expect } from "vitest";
import { cleanUp } from "../../support/index.js";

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

/** `describe` for tests that need Chromium. In CI, its absence fails them. */
export function describeBrowser(name, body) {
  const runs = Boolean(executablePath || process.env.CI);
  describe.skipIf(!runs)(runs ? name : `${name} (skipped: no chromium on PATH, and CHROMIUM is not set)`, body);
}

export async function launchBrowser() {
  const flags = "gpu quic background-networking component-update sync".split(" ");
  const browser = await chromium.launch({ executablePath, args: flags.map((flag) => `--disable-${flag}`) });
  cleanUp(() => browser.close());
  return browser;
}

/** The test fails if the page throws, breaks its content policy or asks another host for anything. */
export async function openPage(browser, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const faults = [];
  page.setDefaultTimeout(60_000);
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
