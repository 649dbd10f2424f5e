// What the customers do. docs/internals/chaos.md lists what a workload has to give.
import { checkoutWorkload } from "./checkout.js";
import { tripWorkload } from "./trip.js";

export const workloads = [checkoutWorkload, tripWorkload];
