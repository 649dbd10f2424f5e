import { expect, test } from "vitest";
import { Ticks } from "../../src/core/cron.js";
import { toTime } from "../../src/core/instant.js";

const minuteMs = 60_000;

function ticksOf(cron, zone, from, count) {
  const ticks = new Ticks(cron, zone);
  let time = Date.parse(from);
  return Array.from({ length: count }, () => {
    time = ticks.after(time);
    return new Date(time).toISOString().slice(5, 16);
  }).join(" ");
}

test.each([
  // Berlin's clocks go from 02:00 to 03:00 at 01:00 UTC on 28 March, and from 03:00 to 02:00 at 01:00 UTC on 31 October.
  ["30 2 * * *", "Europe/Berlin", "2027-03-27T00:00Z", "03-27T01:30 03-28T01:00 03-29T00:30"],
  ["15,45 2 * * *", "Europe/Berlin", "2027-03-28T00:10Z", "03-28T01:00 03-29T00:15"],
  ["30 2 * * *", "Europe/Berlin", "2027-10-30T00:00Z", "10-30T00:30 10-31T00:30 11-01T01:30"],
  ["15,45 2 * * *", "Europe/Berlin", "2027-10-31T00:00Z", "10-31T00:15 10-31T00:45 11-01T01:15"],
  ["30 2 31 10 *", "Europe/Berlin", "2027-01-01T00:00Z", "10-31T00:30"],
  ["30 * * * *", "Europe/Berlin", "2027-03-28T00:00Z", "03-28T00:30 03-28T01:30 03-28T02:30"],
  ["30 * * * *", "Europe/Berlin", "2027-10-31T00:00Z", "10-31T00:30 10-31T01:30 10-31T02:30"],
  ["0 * 1 * *", "Europe/Berlin", "2027-03-02T00:00Z", "03-31T22:00 03-31T23:00"],
  ["30 1 * * *", "America/New_York", "2027-11-06T12:00Z", "11-07T05:30 11-08T06:30"],
  ["@daily", "America/Santiago", "2027-09-04T00:00Z", "09-04T04:00 09-05T04:00 09-06T03:00"],
  ["15 2 * * *", "Australia/Lord_Howe", "2027-10-01T00:00Z", "10-01T15:45 10-02T15:30 10-03T15:15"],
  ["0 9 L * *", "Asia/Kolkata", "2028-01-31T12:00Z", "02-29T03:30 03-31T03:30"],
])("%s in %s from %s", (cron, zone, from, expected) => {
  expect(ticksOf(cron, zone, from, expected.split(" ").length)).toBe(expected);
});

test.each([
  ["Europe/Berlin", "2027-03-28T01:00Z"],
  ["Europe/Berlin", "2027-10-31T01:00Z"],
  ["America/Santiago", "2027-04-04T03:00Z"],
  ["Australia/Lord_Howe", "2027-04-03T15:00Z"],
  ["Australia/Lord_Howe", "2027-10-02T15:30Z"],
])("in %s around %s, the ticks do not depend on when one asks", (zone, change) => {
  const from = Date.parse(change) - 120 * minuteMs;
  for (const cron of ["*/15 * * * *", "10 * * * *", "15,45 1,2,3,23 * * *"]) {
    const ticks = new Ticks(cron, zone);
    const all = [ticks.after(from)];
    while (all.length < 20) all.push(ticks.after(all.at(-1)));
    if (cron.startsWith("*/15")) expect(all).toEqual(all.map((_, index) => from + (index + 1) * 15 * minuteMs));
    for (let time = from; time < from + 240 * minuteMs; time += 7 * minuteMs + 1) {
      expect(ticks.after(time)).toBe(all.find((tick) => tick > time));
      if (time >= all[0]) expect(ticks.lastUpTo(time, all[0])).toBe(all.findLast((tick) => tick <= time));
    }
  }
});

test("a date is read in each of its forms", () => {
  const time = Date.UTC(2030, 0, 31, 8);
  const forms = [
    new Date(time),
    time,
    "2030-01-31T08:00Z",
    "2030-01-31T09:00:00.000+01:00",
    " 2030-01-31 03:00-0500\r\n",
  ];
  expect(forms.map((form) => toTime(form, "it"))).toEqual(forms.map(() => time));
});

test.each([
  ["2030-01-31T09:00:00", "a zone"],
  ["2030-01-31", "a zone"],
  ["2030-02-30T09:00Z", "not a date that exists"],
  ["2030-01-31T25:00Z", "not a date that exists"],
  [new Date("never"), "not a date that exists"],
  [Number.NaN, "not a date that exists"],
  ["tomorrow", "must be a date such as"],
  [1_900_000_000, "in seconds"],
  [1.9e15, "after the year 9999"],
  [undefined, "must be a Date"],
])("%j is refused as a date", (given, problem) => {
  expect(() => toTime(given, "it")).toThrow(problem);
});
