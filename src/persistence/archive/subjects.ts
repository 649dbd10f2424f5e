import type { Bus } from "../../transport/bus.js";

const beside = (bus: Bus, word: string): string => bus.subjects.archive("*").replace("*", word);

export const amendmentSubject = (bus: Bus, seq: number): string => beside(bus, `amended-${seq}`);
export const copiesSubject = (bus: Bus, partition: number): string => beside(bus, `copies-${partition}`);
