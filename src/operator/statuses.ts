import type { ListedStatus } from "../persistence/selection.js";

/** Most pressing first. A stalled saga is also running or compensating. */
export const liveStatuses: readonly ListedStatus[] = ["stuck", "stalled", "compensating", "running"];
export const endedStatuses: readonly ListedStatus[] = ["completed", "compensated", "abandoned"];
export const allStatuses: readonly ListedStatus[] = [...liveStatuses, ...endedStatuses];
