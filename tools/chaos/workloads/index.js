// What the customers do. docs/internals/chaos.md lists what a workload has to give.
import { checkoutWorkload } from "./checkout.js";
import { fareWorkload } from "./fare.js";
import { transferWorkload } from "./transfer.js";
import { tripWorkload } from "./trip.js";
import { withdrawalWorkload } from "./withdrawal.js";

export const workloads = [checkoutWorkload, tripWorkload, withdrawalWorkload, transferWorkload, fareWorkload];
