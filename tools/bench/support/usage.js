// What Linux knows of a process.
import { readFileSync } from "node:fs";

const msPerTick = 10;

/** Resident memory now, and the most that it has been. */
export function memoryMiB(pid) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const field = (name) => Math.round(Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)[1]) / 1024);
  return { resident: field("VmRSS"), peak: field("VmHWM") };
}

export function withChildren(pid) {
  return [pid, ...(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? []).map(Number)];
}

/** Processor time so far, user and system, of all threads and of the children that have ended. */
export function cpuMs(pid) {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
    return fields.slice(11, 15).reduce((ticks, field) => ticks + Number(field), 0) * msPerTick;
  } catch (error) {
    // A session of PostgreSQL may end just after it was listed.
    if (error.code === "ENOENT" || error.code === "ESRCH") return 0;
    throw error;
  }
}
