import { type Erasure, erasureIn, withoutPayloads } from "../../core/erasure.js";
import { packDecision, unpackDecisions } from "../journal.js";
import { Field, type WholeRecord } from "../log/records.js";

/** An ended saga's record without its payloads. One that is erased already is returned as it is. */
export function erasedRecord(record: WholeRecord, erasure: Erasure): WholeRecord {
  const decisions = unpackDecisions(record[Field.bytes].toString("latin1"));
  if (erasureIn(decisions.at(-1) ?? [])) return record;
  const left = decisions.map((events) => packDecision(events.map(withoutPayloads)));
  return record.with(
    Field.bytes,
    Buffer.concat([...left, packDecision([{ type: "erased", ...erasure }])]),
  ) as WholeRecord;
}
