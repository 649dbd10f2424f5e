import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { expect, test } from "vitest";
import { projectRoot, skald, tempDir } from "./support/index.js";

const proseOf = (path) => readFileSync(path, "utf8").replace(/^```.*?^```/gms, "");

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(path) {
  const headings = proseOf(path).match(/(?<=^#+ ).*/gm) ?? [];
  return headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

function brokenLinks(page) {
  const links = proseOf(page).match(/(?<=\]\()(?!https?:)[^)]+/g) ?? [];
  return links.filter((link) => {
    const [file, anchor] = link.split("#");
    const target = file ? resolve(dirname(page), file) : page;
    return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
  });
}

test("every link between pages leads to a file, and to a heading there", () => {
  const pagesIn = (folder) =>
    readdirSync(join(projectRoot, folder)).flatMap((name) => (name.endsWith(".md") ? join(folder, name) : []));
  const pages = [".", "docs", "docs/internals", "examples", "template"].flatMap(pagesIn);
  expect(pages).toContain(join("docs", "cli.md"));
  expect(pages.flatMap((page) => brokenLinks(join(projectRoot, page)).map((link) => `${page}: ${link}`))).toEqual([]);
});

test("a missing file and a missing heading are reported", () => {
  const page = join(tempDir(), "a.md");
  writeFileSync(page, "# The `a` page\n[a](#the-a-page) [b](b.md) [c](a.md#c)\n```sh\n# c\n```\n");
  expect(brokenLinks(page)).toEqual(["b.md", "a.md#c"]);
});

test("the command's reference names every command", async () => {
  const { stdout } = await skald(["--help"]).finished();
  const commands = stdout.match(/(?<=^ {2})[a-z][a-z-]*/gm);
  const reference = readFileSync(join(projectRoot, "docs/cli.md"), "utf8");
  expect(commands).toContain("start");
  expect(commands.filter((command) => !reference.includes(`\`skald ${command}`))).toEqual([]);
});
