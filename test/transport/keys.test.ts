import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { generateKey, readKeys } from "../../src/transport/key-settings.js";
import { AlteredCiphertext, Keys, keyIdOf, MissingKey } from "../../src/transport/keys.js";
import { tempDir } from "../support/index.js";

const [one, other] = [generateKey(), generateKey()];
const keysOf = (...keys) => readKeys({ keys });
const clear = Buffer.from('{"card":"4000056655665556"}');

test("the first key encrypts, every key decrypts, and clear data passes through", () => {
  const stored = keysOf(one).encrypt(clear, "here");
  expect(Buffer.from(stored).includes("4000")).toBe(false);
  expect(keyIdOf(stored)).toBe(keysOf(one, other).current);
  expect(keysOf(other, one).decrypt(stored, "here")).toEqual(clear);
  expect(keysOf(one).decrypt(clear, "here")).toBe(clear);
  expect(Keys.none.encrypt(clear, "here")).toBe(clear);
  expect(keysOf("none", one).encrypt(clear, "here")).toBe(clear);
  expect(keysOf("none", one).decrypt(stored, "here")).toEqual(clear);
  const text = keysOf(one).encryptText('"Ünïcode 💳"', "here");
  expect(keyIdOf(text)).toBe(keyIdOf(stored));
  expect(keysOf(one).decryptText(text, "here")).toBe('"Ünïcode 💳"');
  expect(keysOf(one).decryptText('"encrypted:"', "here")).toBe('"encrypted:"');
});

test("a stored ciphertext of format 1 opens", () => {
  const sample = JSON.parse(readFileSync(new URL("../persistence/samples/ciphertext-1.json", import.meta.url), "utf8"));
  const keys = keysOf(sample.key);
  expect(String(keys.decrypt(Buffer.from(sample.bytes, "hex"), sample.place))).toBe(sample.clear);
  expect(keys.decryptText(sample.text, sample.place)).toBe(sample.clear);
});

test("no two ciphertexts share a subkey and a nonce", () => {
  const keys = keysOf(one);
  const heads = Array.from({ length: 2000 }, () => Buffer.from(keys.encrypt(clear, "here")).toString("hex", 0, 30));
  expect(new Set(heads).size).toBe(2000);
});

test("a missing key is named, and a ciphertext that was changed or moved does not open", () => {
  const keys = keysOf(one);
  const stored = keys.encrypt(clear, "here");
  expect(() => Keys.none.decrypt(stored, "here")).toThrow(`here is encrypted with key ${keys.current}`);
  expect(() => keysOf(other).decrypt(stored, "here")).toThrow(MissingKey);
  expect(() => keys.decrypt(stored, "there")).toThrow(AlteredCiphertext);
  for (let at = 1; at < stored.length; at++) {
    const changed = Buffer.from(stored);
    changed[at] ^= 1;
    expect(() => keys.decrypt(changed, "here")).toThrow();
    expect(() => keys.decrypt(stored.subarray(0, at), "here")).toThrow(AlteredCiphertext);
  }
});

test.each([
  ["lines", `${one}\n${other}\n`],
  ["a BOM, CRLF and comments", `\ufeff# since May\r\n${one} # new\r\n\r\n${other.toUpperCase()}\r\n`],
  ["a .env line", `export SKALD_KEYS="${one}, ${other}"\n`],
  ["pretty JSON", JSON.stringify([one, other], null, 2)],
  ["base64", `${Buffer.from(one, "hex").toString("base64")} ${Buffer.from(other, "hex").toString("base64url")}`],
  ["UTF-16", Buffer.from(`\ufeff${one}\r\n${other}\r\n`, "utf16le")],
])("a file of keys may have %s", (_, content) => {
  const path = join(tempDir(), "keys");
  writeFileSync(path, content);
  expect(readKeys({}, { SKALD_KEYS_FILE: path }).ids).toEqual(keysOf(one, other).ids);
});

test.each([
  [{ keys: [one, other.slice(1)] }, "entry 2 of keys is not a key"],
  [{ keys: one.slice(0, 43) }, "entry 1 of keys is not a key"],
  [{ keys: randomBytes(16).toString("base64") }, "is not a key"],
  [{ keys: [undefined] }, "is not a key"],
  [{ keys: [] }, "holds no key"],
  [{ keysFile: one }, "cannot read the keys' file: ENOENT"],
  [{ keys: one, keysFile: "keys" }, "not both"],
])("bad keys are refused, and not quoted (%#)", (options, words) => {
  expect(() => readKeys(options)).toThrow(words);
  expect(() => readKeys(options)).not.toThrow(/[\da-f]{20}/);
});
