import type { Command } from "commander";
import type { OutboxHealth } from "../../operator/event-health.js";
import type { Health } from "../../operator/health.js";
import { counted, pauseWords, span } from "../../operator/words.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";
import { columns, commandLine, paint } from "../render/screen.js";

export function registerStatus(program: Command): void {
  withConnection(
    program
      .command("status")
      .description("sum up engines, partitions, versions and backlogs; exits with 1 if anything needs a person")
      .addOption(jsonOption()),
  ).action(status);
}

async function status(flags: ConnectionFlags & JsonFlag): Promise<void> {
  const { checkHealth } = await import("../../operator/health.js");
  const health = await withBus(flags, checkHealth);
  print(flags, health, () => statusText(health, flags));
  if (!health.healthy) process.exitCode = exitCodes.failed;
}

function statusText(health: Health, flags: ConnectionFlags): string {
  const { namespace, healthy, problems, engines, partitions, versions, participants, sagas } = health;
  const number = (count: number): string => count.toLocaleString("en");
  const engineRows = engines.map(({ id, state, startedAt }) => {
    const own = partitions.filter(({ engine }) => engine === id);
    const backlogs = (["mailbox", "sending", "archiveBacklog", "logQueueBytes"] as const).map((field) =>
      number(own.reduce((sum, partition) => sum + (partition[field] ?? 0), 0)),
    );
    const numbers = own.map(({ partition }) => partition).join(",") || "none";
    return [printable(id), state, span(Date.now() - startedAt), numbers, ...backlogs];
  });
  const engineHead = ["ENGINE", "STATE", "UP", "PARTITIONS", "MAILBOXES", "SENDING", "TO ARCHIVE", "BYTES TO LOG"];
  const versionRows = versions.map(({ saga, version, fingerprint, live, engines: loaded }) => [
    saga,
    `${version} (${fingerprint})`,
    number(live),
    `${loaded} of ${counted(engines.length, "engine")}`,
  ]);
  const statuses = Object.entries(sagas).map(([status, count]) => `${number(count)} ${status}`);
  const answering = participants.map(({ name, replicas }) => (replicas > 1 ? `${name} ×${replicas}` : name));
  const facts = [
    ["Live sagas", statuses.join(", ")],
    ...health.outboxes.map((outbox, n) => [n === 0 ? "Outboxes" : "", outboxText(outbox)]),
    ...health.paused.map((pause) => ["Paused", printable(pauseWords(pause, Date.now()))]),
    ["Participants", printable(answering.join(", ")) || "none answers (one in another language would not)"],
    ...(sagas.stuck || sagas.stalled ? [["Next", commandLine({ verb: "list", operands: [] }, flags)]] : []),
  ];
  const verdict = healthy ? paint("healthy", "good") : paint("unhealthy", "bad");
  return [
    [
      `Namespace ${namespace} is ${verdict}`,
      ...problems.map((problem) => `  ${paint("!", "bad")} ${printable(problem)}`),
    ],
    engines.length > 0 ? columns(engineRows, engineHead) : [],
    versions.length > 0 ? columns(versionRows, ["SAGA", "VERSION", "LIVE", "LOADED ON"]) : [],
    columns(facts),
  ]
    .filter((section) => section.length > 0)
    .map((section) => section.join("\n"))
    .join("\n\n");
}

function outboxText({ participant, rows, oldestAt }: OutboxHealth): string {
  const waiting =
    oldestAt === undefined
      ? "empty"
      : `${rows?.toLocaleString("en")} unsent, the oldest for ${span(Date.now() - oldestAt)}`;
  return printable(`${participant}: ${rows === undefined ? "unknown, since nobody serves it" : waiting}`);
}
