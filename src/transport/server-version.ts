import semver from "semver";

/** The releases of nats-server that Skald runs on, in words for a message. */
const safeVersions = "2.11.12 or later, except 2.12.0 to 2.12.2";

/** Why a nats-server of this version must not hold journals, or undefined if it may. */
export function faultOfVersion(version: string): string | undefined {
  // A release candidate sorts before its release, and may lack the release's fix.
  if (semver.satisfies(version, ">=2.11.12 <2.12.0-0 || >=2.12.3", { includePrerelease: true })) return undefined;
  return `it can lose acknowledged messages if it is killed while a stream is trimmed. Skald needs ${safeVersions}`;
}
