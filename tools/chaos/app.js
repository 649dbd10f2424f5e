// The application that each engine and replica serves: every workload's sagas and participants.
import { openBookstore } from "../../dist/bookstore/index.js";
import { parcelParticipants } from "./choreography.js";
import { pagerParticipant } from "./pager.js";
import { chime, chimes, towerParticipant } from "./schedules.js";
import { workloads } from "./workloads/index.js";

export default async function app({ dataDir, role }) {
  const sagas = [...workloads.flatMap(({ saga, otherVersions = [] }) => [saga, ...otherVersions]), chime];
  if (role === "engine") return { sagas, schedules: [chimes] };
  const shop = await openBookstore({ dataDir });
  const participants = await Promise.all(workloads.map((workload) => workload.participants(shop)));
  const others = [...(await parcelParticipants(shop)), await towerParticipant(shop), await pagerParticipant(shop)];
  return { sagas, participants: [...participants.flat(), ...others], close: shop.close };
}
