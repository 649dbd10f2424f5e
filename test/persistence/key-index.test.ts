import { expect, test } from "vitest";
import { KeyIndex } from "../../src/persistence/archive/key-index.js";

const perNote = 1000;
/** Distinct for distinct numbers, since the factor is odd. */
const hash = (number) => Math.imul(number, 0x9e3779b1) >>> 0;
const bytesOf = (hashes) => Buffer.from(Uint32Array.from(hashes).buffer);
const note = (seq) => ({ seq, firstPage: [seq, 0], lastPageSeq: seq });

test("the index finds every note of a hash in open and sealed segments, and none that has expired", () => {
  const index = new KeyIndex();
  for (let seq = 1; seq <= 1200; seq++) {
    index.add(note(seq), bytesOf(Array.from({ length: perNote }, (_, at) => hash(seq * perNote + at))));
  }
  index.expireBefore(601);
  index.add(note(2 ** 40), bytesOf([hash(700 * perNote)]));
  const found = (number) => index.find(hash(number)).map(({ seq }) => seq);
  const wrong = [];
  for (let number = 1; number < 1300 * perNote; number += 7) {
    const seq = Math.floor(number / perNote);
    if (number !== 700 * perNote && String(found(number)) !== (seq > 600 && seq <= 1200 ? String(seq) : ""))
      wrong.push(number);
  }
  expect(wrong).toEqual([]);
  expect(found(700 * perNote)).toEqual([700, 2 ** 40]);
  expect(index.oldest(({ seq }) => seq > 1100).seq).toBe(1101);
});
