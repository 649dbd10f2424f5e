import type { FaultSchedule } from "./report.js";

/** A schedule that passed, and the faults that are to be added to its end, one at a time. */
export interface Branch {
  readonly schedule: FaultSchedule;
  readonly next: readonly string[];
}

export interface FaultScheduleList {
  readonly length: number;
  at(index: number): FaultSchedule | undefined;
}

/** The schedules of one more fault, in order. There may be millions, so each is made when it is asked for. */
export function lengthened(branches: readonly Branch[]): FaultScheduleList {
  let length = 0;
  const ends = branches.map(({ next }) => (length += next.length));
  const at = (index: number): FaultSchedule => {
    let [low, high] = [0, ends.length - 1];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((ends[middle] as number) > index) high = middle;
      else low = middle + 1;
    }
    const { schedule, next } = branches[low] as Branch;
    return { ...schedule, faults: [...schedule.faults, next[index - (ends[low - 1] ?? 0)] as string] };
  };
  return { length, at };
}
