// What Linux knows of a process.
import { readFileSync } from "node:fs";

const msPerTick = 10;

/** Resident memory now, and the most that it has been. */
export function memoryMiB(pid) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const field = (name) => Math.round(Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)[1]) / 1024);
  return { resident: field("VmRSS"), peak: field("VmHWM") };
}

/** Processor time so far, user and system, of all threads. */
export function cpuMs(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
  return (Number(fields[11]) + Number(fields[12])) * msPerTick;
}
