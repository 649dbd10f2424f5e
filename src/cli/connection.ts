import { type Command, Option } from "commander";
import type { Bus } from "../transport/bus.js";
import type { ConnectOptions } from "../transport/connect.js";
import { createLogger, type LogFlag, logLevelOption } from "./logger.js";

export interface ConnectionFlags
  extends Partial<LogFlag>,
    Pick<
      ConnectOptions,
      | "server"
      | "namespace"
      | "user"
      | "password"
      | "token"
      | "creds"
      | "nkey"
      | "inboxPrefix"
      | "jsDomain"
      | "keysFile"
    > {
  readonly tlsca?: string;
  readonly tlscert?: string;
  readonly tlskey?: string;
  readonly tlsfirst?: boolean;
}

/** Named as in the `nats` command line. `connect` reads the variables, so that the library and the command agree. */
const options = [
  ["-s, --server <urls>", "NATS servers, separated by commas (NATS_URL; default nats://127.0.0.1:4222)"],
  ["--namespace <name>", "the first token of every subject (SKALD_NAMESPACE; default skald)"],
  ["--user <name>", "user, or a token if there is no password (NATS_USER)"],
  ["--password <password>", "password (NATS_PASSWORD)"],
  ["--token <token>", "token (NATS_TOKEN)"],
  ["--creds <file>", "credentials file (NATS_CREDS)"],
  ["--nkey <file>", "NKey seed file (NATS_NKEY)"],
  ["--tlsca <file>", "certificate authority to trust (NATS_CA)"],
  ["--tlscert <file>", "client certificate (NATS_CERT)"],
  ["--tlskey <file>", "client certificate's key (NATS_KEY)"],
  ["--tlsfirst", "begin with the TLS handshake, for a server with handshake_first (NATS_TLSFIRST)"],
  ["--js-domain <name>", "the JetStream domain that holds the streams (NATS_JS_DOMAIN)"],
  ["--inbox-prefix <subject>", "where answers go, in place of _INBOX (NATS_INBOX_PREFIX)"],
  ["--keys-file <file>", "the keys that encrypt what Skald stores (SKALD_KEYS_FILE; or give them in SKALD_KEYS)"],
] as const;

/** Adds the connection options and `--log-level`. A command that ends by itself reports its errors and logs nothing. */
export function withConnection(command: Command, logLevel: LogFlag["logLevel"] = "silent"): Command {
  command.addOption(logLevelOption(logLevel));
  for (const [flags, description] of options)
    command.addOption(new Option(flags, description).helpGroup("Connection:"));
  return command;
}

type Extras = Pick<ConnectOptions, "wait" | "signal" | "logger">;

export async function openBus(flags: ConnectionFlags, extras: Extras = {}): Promise<Bus> {
  const { connect } = await import("../transport/connect.js");
  const { server, namespace, user, password, token, creds, nkey, inboxPrefix, jsDomain, keysFile } = flags;
  const tls = { tlsCa: flags.tlsca, tlsCert: flags.tlscert, tlsKey: flags.tlskey, tlsFirst: flags.tlsfirst };
  const logger = extras.logger ?? (await createLogger(flags.logLevel ?? "silent"));
  return connect({
    server,
    namespace,
    user,
    password,
    token,
    creds,
    nkey,
    inboxPrefix,
    jsDomain,
    keysFile,
    ...tls,
    ...extras,
    logger,
  });
}

/** Connects, does the work and closes the connection. */
export async function withBus<T>(flags: ConnectionFlags, work: (bus: Bus) => Promise<T>): Promise<T> {
  const bus = await openBus(flags);
  try {
    return await work(bus);
  } finally {
    await bus.close();
  }
}
