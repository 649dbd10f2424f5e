// Finds out whether the servers that hold a stream are ones that Skald can trust with it.
import type { StreamInfo } from "nats";
import type { Bus } from "../bus.js";
import { faultOfVersion } from "../server-version.js";
import { asBuffer } from "./api.js";

/** Every server of a cluster answers this for any account, and signs the answer with its name and version. */
const pingSubject = "$SYS.REQ.ACCOUNT.PING.STATZ";
const pingMs = 500;

function faultOf(name: string, version: string): string | undefined {
  const fault = faultOfVersion(version);
  return fault && `nats-server ${version} is too old${name ? ` (${name})` : ""}: ${fault}`;
}

/** Why the server at the other end of the connection must not hold a stream. One without JetStream only relays. */
export function faultOfConnectedServer({ nats: { info } }: Bus): string | undefined {
  return info?.jetstream ? faultOf("", info.version) : undefined;
}

/** Why one of the servers that hold a stream must not. A replica that is down cannot be asked. */
export async function faultOfServers(bus: Bus, { config, cluster }: StreamInfo): Promise<string | undefined> {
  const names = cluster?.replicas?.flatMap(({ name, offline }) => (offline ? [] : name)) ?? [];
  // From 2.11, a stream's leader adds its version to the settings that it reports.
  const leaderFault = faultOf(cluster?.leader ?? "", config.metadata?.["_nats.ver"] ?? "2.10");
  const fault = faultOfConnectedServer(bus) ?? leaderFault;
  if (fault || names.length === 0) return fault;
  return [...(await versionsOf(bus, names))].map(([name, version]) => faultOf(name, version)).find(Boolean);
}

function versionsOf(bus: Bus, names: readonly string[]): Promise<Map<string, string>> {
  return new Promise((resolve) => {
    const versions = new Map<string, string>();
    const finish = (): void => {
      clearTimeout(timer);
      subscription.unsubscribe();
      resolve(versions);
    };
    const inbox = bus.newInbox();
    const subscription = bus.subscribe(inbox, ({ data }) => {
      if (data.length === 0) return finish();
      const { name, ver } = JSON.parse(asBuffer(data).toString()).server;
      if (names.includes(name)) versions.set(name, ver);
      if (versions.size === names.length) finish();
    });
    const timer = setTimeout(finish, pingMs);
    bus.publish(pingSubject, Buffer.from(JSON.stringify({ include_unused: true })), inbox);
  });
}
