import { crc32 } from "node:zlib";
import { expect, test } from "vitest";
import { KeyIndex } from "../../src/persistence/archive/key-index.js";

test("the index finds every page of a hash as it grows, and none that has expired", () => {
  const index = new KeyIndex();
  const hash = (number) => crc32(`order/${number}`);
  for (let number = 1; number <= 20_000; number++) {
    index.add(hash(number), number);
    if (number === 10_000) index.expireBefore(5001);
  }
  index.add(hash(20_000), 2 ** 40);
  const wrong = Array.from({ length: 19_999 }, (_, at) => at + 1).filter(
    (number) => String(index.find(hash(number))) !== (number > 5000 ? String(number) : ""),
  );
  expect(wrong).toEqual([]);
  expect(index.find(hash(20_000)).sort((a, b) => a - b)).toEqual([20_000, 2 ** 40]);
  expect(index.find(hash(0))).toEqual([]);
});
