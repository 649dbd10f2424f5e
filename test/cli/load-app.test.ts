import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { importModule } from "../../src/cli/service/load-app.js";
import { tempDir } from "../support/index.js";

/** Writes the files, and imports the first. An object stands for a JSON file. */
function load(files) {
  const folder = tempDir();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), typeof content === "string" ? content : JSON.stringify(content));
  }
  return importModule(join(folder, Object.keys(files)[0]));
}

const tsconfig = (compilerOptions) => ({ "tsconfig.json": { compilerOptions } });

test("aliases come through extends, comments and a byte order mark, in every form of import", async () => {
  const { found, one } = await load({
    "src/app.ts": `
      import { one as plain } from "@lib/one";
      import { one as suffixed } from "@lib/one.js";
      import { index } from "@lib";
      import { one as based } from "src/lib/one";
      import assigned = require("@lib/one");
      import { sep } from "path";
      export { one } from "@lib/one";
      const name = "one";
      const lazy = [await import("@lib/one"), await import(\`@lib/\${name}\`), require("@lib/one"), assigned];
      export const found = [plain, suffixed, based, index, sep.length, ...lazy.map(({ one }) => one)];`,
    "src/lib/one.ts": "export const one: number = 1;",
    "src/lib/index.ts": 'export { one as index } from "./one.js";',
    "tsconfig.json": '\ufeff{ "extends": "./config/base", /* shared */ }',
    "config/base.json": `{ // The first place has no such file.
      "compilerOptions": { "baseUrl": "..", "paths": { "@lib/*": ["none/*", "src/lib/*"], "@lib": ["src/lib"] } } }`,
  });
  expect([one, ...found]).toEqual(Array(10).fill(1));
});

test("an imported file has the aliases of the project that imports it, wherever it lies", async () => {
  const { name } = await load({
    "app/app.ts": 'export * from "../common/pass";',
    "app/tsconfig.json": { compilerOptions: { paths: { "@/*": ["./*"] } } },
    "app/name.ts": 'export const name = "app";',
    "common/pass.ts": 'export * from "@/name";',
    "common/tsconfig.json": { compilerOptions: { paths: { "@/*": ["./*"] } } },
    "common/name.ts": 'export const name = "common";',
  });
  expect(name).toBe("app");
});

test("a referenced project has its own aliases", async () => {
  const exports = await load({
    "app/src/app.ts": 'export { name as own } from "@/name"; export { name as other } from "../../common/pass";',
    "app/tsconfig.json": { files: [], references: [{ path: "./tsconfig.app.json" }, { path: "../absent" }] },
    "app/tsconfig.app.json": {
      compilerOptions: { paths: { "@/*": ["./src/*"] } },
      include: ["src"],
      references: [{ path: "../common" }],
    },
    "app/src/name.ts": 'export const name = "app";',
    "common/pass.ts": 'export * from "@/name";',
    "common/tsconfig.json": { compilerOptions: { composite: true, paths: { "@/*": ["./*"] } } },
    "common/name.ts": 'export const name = "common";',
  });
  expect(exports).toEqual({ own: "app", other: "common" });
});

test("experimental decorators work on classes, properties, methods and parameters", async () => {
  const { seen, size } = await load({
    "app.ts": `
      export const seen: string[] = [];
      const note = (target: any, key?: string, at?: unknown) => { seen.push(typeof at === "number" ? "#" + at : key ?? target.name); };
      @note class Shelf {
        @note title!: string;
        @note size = 3;
        constructor(@note readonly place: string) {}
        @note sort() {}
      }
      export const { size } = new Shelf("top");`,
    ...tsconfig({ experimentalDecorators: true }),
  });
  expect({ seen, size }).toEqual({ seen: ["title", "size", "sort", "#0", "Shelf"], size: 3 });
});

test("without that setting, decorators are the standard ones", async () => {
  const { cents } = await load({
    "app.ts": `
      const doubled = (method: () => number) => () => 2 * method();
      class Till { @doubled total() { return 21; } }
      export const cents = new Till().total();`,
    ...tsconfig({}),
  });
  expect(cents).toBe(42);
});

test.each([
  [{ target: "ES2021" }, 5],
  [{ target: "ES2023", useDefineForClassFields: false }, 5],
  [{ target: "ES2023" }, undefined],
])("with %o, a field that a subclass declares again holds %s", async (options, expected) => {
  const { fee } = await load({
    "app.ts":
      "class Base { fee?: number = 5; } class Card extends Base { fee?: number; } export const { fee } = new Card();",
    ...tsconfig(options),
  });
  expect(fee).toBe(expected);
});

test.each([true, false])(
  "a stack names the user's line, with experimentalDecorators %s",
  async (experimentalDecorators) => {
    const lines = [
      "interface Gone {",
      "  a: 1;",
      "}",
      "/**",
      " * Gone too.",
      " */",
      "const keep = (...given: unknown[]) => {};",
      "enum Kind { A, B }",
      "class Till {",
      "  @keep",
      "  open() {",
      "    return [1]",
      "      .map((n) => n)",
      '      .map(() => { throw new Error("jammed"); });',
      "  }",
      "  @(keep.bind(null))",
      "  close() {}",
      "}",
      "new Till().open();",
    ];
    const loading = load({ "app.ts": lines.join("\r\n"), ...tsconfig({ experimentalDecorators }) });
    await expect(loading).rejects.toThrow(/jammed \(at .*app\.ts:14\)$/);
  },
);

test.each([
  [{ "app.ts": "\n\n\nconst a = 1;\nexport const = 1;\n\n" }, /^cannot load [^\n]*app\.ts:5\b[^\n]*$/],
  [{ "app.ts": "", "tsconfig.json": { extends: "./gone.json" } }, /^cannot load [^\n]*gone\.json[^\n]*$/],
])("a faulty project (%#) is refused in one line", async (files, message) => {
  await expect(load(files)).rejects.toMatchObject({ code: "invalid", message: expect.stringMatching(message) });
});
