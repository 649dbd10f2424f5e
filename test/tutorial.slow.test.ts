import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { Child } from "../src/broker/child.js";
import { findPostgres } from "../tools/servers/postgres.js";
import { cleanUp, describePostgres, linkedProject, projectRoot, skald, startPostgres } from "./support/index.js";

const page = readFileSync(join(projectRoot, "docs/tutorial.md"), "utf8");
const blocks = [...page.matchAll(/^```(\w+)\n(.*?)\n```$/gms)].map(([, language, text]) => ({ language, text }));

const squeezed = (text) => text.trim().replace(/[ \t]+/g, " ");

/** The lines that the page shows must come in this order. `...` stands for anything. */
function patternOf(shown) {
  const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const lines = shown.split("\n").map((line) => squeezed(line).split("...").map(literal).join(".*"));
  return new RegExp(lines.filter(Boolean).join("[^]*?"));
}

/** Does what each block of the page tells a reader to do. */
class Reader {
  cwd = linkedProject();
  output = "";

  constructor(databaseUrl) {
    const PATH = [findPostgres(), process.env.PATH].join(delimiter);
    // Until skald dev has named its port, no command may fall back on the default server.
    const NATS_URL = "none://";
    this.env = { ...process.env, PATH, NATS_URL, DATABASE_URL: databaseUrl, NO_COLOR: "1", FORCE_COLOR: undefined };
  }

  async follow({ language, text }) {
    if (language === "text") return expect(squeezed(this.output)).toMatch(patternOf(text));
    if (language === "sh") {
      for (const line of text.split("\n")) await this.run(line);
      return;
    }
    const [, name] = /^(?:\/\/|---?) (\S+)\n/.exec(text);
    const path = join(this.cwd, name);
    writeFileSync(path, language === "diff" ? patched(readFileSync(path, "utf8"), text) : text);
  }

  async run(line) {
    if (line.startsWith("npm install ")) return this.expectInstalled(line);
    if (line.startsWith("npx skald dev ")) return this.serve(line.split(" ").slice(2));
    const command = line.replace(/^npx skald/, `node "${projectRoot}dist/cli/main.js"`);
    const shell = new Child("bash", ["-c", command], { cwd: this.cwd, env: this.env });
    cleanUp(() => shell.kill());
    const { code } = await shell.exited;
    this.output = shell.stdout + shell.stderr;
    expect(code, `${line}\n${this.output}`).toBe(Number(/# exits with (\d+)$/.exec(line)?.[1] ?? 0));
  }

  /** The project has the checkout's own packages, so that the test needs no registry. */
  expectInstalled(line) {
    const names = line.replace('"$SKALD"', "skald-sagas").match(/(?<= )[@a-z]\S*/g);
    expect(names.slice(1).filter((name) => !existsSync(join(this.cwd, "node_modules", name)))).toEqual([]);
  }

  async serve(args) {
    const dev = skald([...args, "--port", "0"], { cwd: this.cwd, env: this.env });
    await dev.printed("Ctrl-C");
    this.output = dev.output;
    [this.env.NATS_URL] = /nats:\/\/[\d.:]+/.exec(dev.stdout);
  }
}

function patched(source, diff) {
  const [, before, after] = /\n-(.*)\n\+(.*)$/.exec(diff);
  expect(source).toContain(before);
  return source.replace(before, () => after);
}

describePostgres("the tutorial", () => {
  test("leads from an empty folder to a mended saga, and prints what the page shows", async () => {
    const reader = new Reader(await (await startPostgres()).createDatabase());
    expect(blocks).toHaveLength(page.match(/^```/gm).length / 2);
    for (const block of blocks) await reader.follow(block);
    expect(reader.env.NATS_URL).toMatch(/^nats:/);
  }, 280_000);
});
