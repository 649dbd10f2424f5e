// The application that each engine and replica serves: every workload's sagas and participants.
import { openBookstore } from "../../dist/bookstore/index.js";
import { parcelParticipants } from "./choreography.js";
import { workloads } from "./workloads/index.js";

export default async function app({ dataDir, role }) {
  const sagas = workloads.flatMap(({ saga, otherVersions = [] }) => [saga, ...otherVersions]);
  if (role === "engine") return { sagas };
  const shop = await openBookstore({ dataDir });
  const participants = await Promise.all(workloads.map((workload) => workload.participants(shop)));
  return { sagas, participants: [...participants.flat(), ...(await parcelParticipants(shop))], close: shop.close };
}
