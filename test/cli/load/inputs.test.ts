import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readInputs } from "../../../src/cli/load/inputs.js";
import { tempDir } from "../../support/index.js";

function save(content) {
  const path = join(tempDir(), "orders.jsonl");
  writeFileSync(path, content);
  return path;
}

const values = [{ title: "Düne\u2028" }, { books: [{ quantity: 2 }] }];
const [first, second] = values.map((value) => JSON.stringify(value));

test.each([
  ["plain", `${first}\n${second}\n`],
  ["no last line break", `${first}\n${second}`],
  ["a BOM and CRLF", `\ufeff${first}\r\n${second}\r\n`],
  ["CR alone", `${first}\r${second}\r`],
  ["blank lines and spaces", `\n  ${first} \n\t\n\n${second}\n\n`],
  ["two files with a BOM joined", `\ufeff${first}\n\ufeff${second}\n`],
  ["indented values", values.map((value) => JSON.stringify(value, null, 2)).join("\r\n")],
  ["one array", JSON.stringify(values)],
  ["one indented array, a BOM and CRLF", `\ufeff${JSON.stringify(values, null, 2).replaceAll("\n", "\r\n")}\r\n`],
  ["one array with its items at the margin", `[\n${first},\n${second}\n]\n`],
])("reads a file with %s", async (_, content) => {
  expect((await readInputs(save(content))).map(({ value }) => value)).toEqual(values);
});

test.each([
  ["[1, 2]\n[3]\n", [[1, 2], [3]]],
  ["[\n  1\n]\n[\n  2\n]\n", [[1], [2]]],
  ["[[1, 2]]\n", [[1, 2]]],
])("inputs that are arrays are read from %j", async (content, arrays) => {
  expect((await readInputs(save(content))).map(({ value }) => value)).toEqual(arrays);
});

test.each([
  [`[\n  ${first},\n  ${second},\n]\n`, "orders.jsonl lines 1 to 4 is not JSON"],
  [`[${first}, {"a": 1e999}]`, "orders.jsonl item 2: input.a is Infinity"],
  ["[ ]", "holds no input"],
  [`${first}\r\n\r\n{"title": Dune}\r\n`, "orders.jsonl line 3 is not JSON"],
  [`${first},\n${second}\n`, "orders.jsonl line 1 is not JSON"],
  [`${first}\n{\n  "a": 1,\n}\n`, "orders.jsonl lines 2 to 4 is not JSON"],
  [`${first}\n{"a": [1e999]}\n`, "orders.jsonl line 2: input.a[0] is Infinity"],
  [`"${"x".repeat(300_000)}"`, "orders.jsonl line 1: input is larger than 256 KiB"],
  ["\n \n", "holds no input"],
  [Buffer.from(`\ufeff${first}`, "utf16le"), "is not UTF-8"],
])("names what is wrong with bad file %#", async (content, message) => {
  await expect(readInputs(save(content))).rejects.toThrow(message);
});

test("a missing file and a huge one are refused by name", async () => {
  await expect(readInputs(join(tempDir(), "none.jsonl"))).rejects.toMatchObject({ code: "notFound" });
  const huge = save("");
  truncateSync(huge, 2 ** 30);
  await expect(readInputs(huge)).rejects.toThrow("orders.jsonl is over 256 MiB");
});
