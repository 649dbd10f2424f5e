import { expect, test } from "vitest";
import { KeyIndex } from "../../src/persistence/archive/key-index.js";

const perManifest = 1000;
/** Distinct for distinct numbers, since the factor is odd. */
const hash = (number) => Math.imul(number, 0x9e3779b1) >>> 0;
const bytesOf = (hashes) => Buffer.from(Uint32Array.from(hashes).buffer);
const manifest = (seq) => ({ seq, firstPage: [seq, 0], lastPageSeq: seq });

test("the index finds every manifest of a hash in open and sealed segments, and none that has expired", () => {
  const index = new KeyIndex();
  for (let seq = 1; seq <= 1200; seq++) {
    index.add(manifest(seq), bytesOf(Array.from({ length: perManifest }, (_, at) => hash(seq * perManifest + at))));
  }
  index.expireBefore(601);
  index.add(manifest(2 ** 40), bytesOf([hash(700 * perManifest)]));
  const found = (number) => index.find(hash(number)).map(({ seq }) => seq);
  const wrong = [];
  for (let number = 1; number < 1300 * perManifest; number += 7) {
    const seq = Math.floor(number / perManifest);
    if (number !== 700 * perManifest && String(found(number)) !== (seq > 600 && seq <= 1200 ? String(seq) : ""))
      wrong.push(number);
  }
  expect(wrong).toEqual([]);
  expect(found(700 * perManifest)).toEqual([700, 2 ** 40]);
  expect(index.oldest(({ seq }) => seq > 1100).seq).toBe(1101);
});
