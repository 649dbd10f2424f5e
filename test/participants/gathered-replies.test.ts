import { afterEach, describe, expect, test, vi } from "vitest";
import { GatheredReplies } from "../../src/participants/gathered-replies.js";

describe("gathered replies", () => {
  afterEach(() => vi.useRealTimers());

  function gathering(backlog: number) {
    vi.useFakeTimers();
    const replies = new GatheredReplies();
    const driver = { backlog };
    const unwatch = replies.watch({ driver });
    const sent = [];
    return { driver, unwatch, sent, add: (name, tookMs = 1000) => replies.add(tookMs, () => sent.push(name)) };
  }

  test("under a light load none waits", () => {
    const { add, sent } = gathering(7);
    add("a");
    expect(sent).toEqual(["a"]);
  });

  test("none waits for more than 200 ms, or for longer than its command took", () => {
    const { add, sent } = gathering(100);
    add("a");
    vi.advanceTimersByTime(199);
    add("b");
    expect(sent).toEqual([]);
    vi.advanceTimersByTime(1);
    expect(sent).toEqual([..."ab"]);
    add("c");
    add("d", 3);
    vi.advanceTimersByTime(3);
    expect(sent).toEqual([..."abcd"]);
  });

  test("they leave once the backlog has gone, though no other reply comes", () => {
    const { add, sent, driver } = gathering(100);
    add("a");
    driver.backlog = 0;
    vi.advanceTimersByTime(20);
    expect([sent, vi.getTimerCount()]).toEqual([["a"], 0]);
  });

  test("they leave once they outnumber the commands that wait, or once few do", () => {
    const { add, sent, unwatch } = gathering(8);
    for (const name of "abcdefgh") add(name);
    expect(sent).toEqual([]);
    add("i");
    add("j");
    expect(sent).toEqual([..."abcdefghi"]);
    unwatch();
    add("k");
    expect([sent.length, vi.getTimerCount()]).toEqual([11, 0]);
  });
});
