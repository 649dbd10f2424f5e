import { expect, test } from "vitest";
import { foldIdle } from "../../src/operator/idle-actors.js";

test("partitions whose sagas have just ended are at rest, and their line still counts the archive's backlog", () => {
  const partition = (n, counts) => ({ name: `partition-${n}`, counts, children: [] });
  const children = [{ archiveBacklog: 2 }, { archiveBacklog: 3 }, { sending: 1 }].map((counts, n) =>
    partition(n, counts),
  );
  expect(foldIdle({ name: "engine", children }).children).toMatchObject([
    { name: "partition-2" },
    { name: "2 partitions at rest", counts: { archiveBacklog: 5 } },
  ]);
});
