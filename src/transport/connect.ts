import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { checkServerIdentity, createSecureContext } from "node:tls";
import {
  type Authenticator,
  type ConnectionOptions,
  connect as connectNats,
  credsAuthenticator,
  type NatsConnection,
  nkeyAuthenticator,
} from "nats";
import { type Logger, pino } from "pino";
import { messageOf, SkaldError } from "../core/errors.js";
import { checkName } from "../core/names.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import { retry } from "../runtime/retry.js";
import { Bus } from "./bus.js";
import { connectFailure } from "./connect-failure.js";
import { type KeyOptions, readKeys } from "./key-settings.js";
import { isSafeInbox } from "./subjects.js";

/** Each option falls back on the environment variable named beside it, as in the `nats` command line. */
export interface ConnectOptions extends KeyOptions {
  /** One or more URLs, separated by commas (NATS_URL). Default nats://127.0.0.1:4222. */
  readonly server?: string;
  /** The first token of every subject (SKALD_NAMESPACE). Default "skald". */
  readonly namespace?: string;
  /** NATS_USER. Without a password it is a token. */
  readonly user?: string;
  /** NATS_PASSWORD */
  readonly password?: string;
  /** NATS_TOKEN */
  readonly token?: string;
  /** Path of a credentials file (NATS_CREDS). */
  readonly creds?: string;
  /** Path of an NKey seed file (NATS_NKEY). */
  readonly nkey?: string;
  /** Path of the certificate authority's file (NATS_CA). */
  readonly tlsCa?: string;
  /** Path of the client's certificate (NATS_CERT). */
  readonly tlsCert?: string;
  /** Path of the client's private key (NATS_KEY). */
  readonly tlsKey?: string;
  /** Whether the server has `handshake_first`, and so expects TLS before it says anything (NATS_TLSFIRST). */
  readonly tlsFirst?: boolean;
  /** The JetStream domain that holds the streams, if it is not the connected server's own (NATS_JS_DOMAIN). */
  readonly jsDomain?: string;
  /** Where answers to this connection go, in place of `_INBOX` (NATS_INBOX_PREFIX). */
  readonly inboxPrefix?: string;
  /** Where the variables above are read. Default `process.env`. */
  readonly env?: Readonly<Record<string, string | undefined>>;
  /** Whether to wait for a server that cannot be reached yet, in place of failing. Wrong credentials fail regardless. */
  readonly wait?: boolean;
  /** Ends the wait. */
  readonly signal?: AbortSignal;
  /** Also used by the engines and participants on this connection. By default, warnings go to stderr as JSON. */
  readonly logger?: Logger;
}

const connectOptions: OptionNames<ConnectOptions> = {
  server: true,
  namespace: true,
  user: true,
  password: true,
  token: true,
  creds: true,
  nkey: true,
  tlsCa: true,
  tlsCert: true,
  tlsKey: true,
  tlsFirst: "boolean",
  jsDomain: true,
  inboxPrefix: true,
  keys: true,
  keysFile: true,
  env: true,
  wait: "boolean",
  signal: true,
  logger: true,
};

const variables = {
  server: "NATS_URL",
  namespace: "SKALD_NAMESPACE",
  user: "NATS_USER",
  password: "NATS_PASSWORD",
  token: "NATS_TOKEN",
  creds: "NATS_CREDS",
  nkey: "NATS_NKEY",
  tlsCa: "NATS_CA",
  tlsCert: "NATS_CERT",
  tlsKey: "NATS_KEY",
  inboxPrefix: "NATS_INBOX_PREFIX",
  jsDomain: "NATS_JS_DOMAIN",
} as const;

type Setting = keyof typeof variables;

const redialMs = 250;

/** Connects to NATS. Once connected, it reconnects for as long as it takes. */
export async function connect(options: ConnectOptions = {}): Promise<Bus> {
  checkOptions("connect()", options, connectOptions);
  const namespace = checkName(setting(options, "namespace") ?? "skald", "the namespace");
  const logger = options.logger ?? pino({ level: "warn" }, pino.destination(2));
  const settings = natsOptions(options);
  const keys = readKeys(options, options.env);
  if (settings.inboxPrefix !== undefined && !isSafeInbox(`${settings.inboxPrefix}.id`, namespace)) {
    throw new SkaldError(
      "invalid",
      "the inbox prefix lies among Skald's or the server's subjects, where nobody answers",
    );
  }
  const jsDomain = setting(options, "jsDomain");
  if (jsDomain !== undefined && !/^[^\s\p{Cc}.*>]{1,255}$/u.test(jsDomain)) {
    throw new SkaldError("invalid", "the JetStream domain must be one token of a subject");
  }
  const dial = (): Promise<NatsConnection> =>
    connectNats(settings).catch((error) => Promise.reject(connectFailure(error, settings)));
  const mayRepeat = (error: unknown, failures: number): boolean => {
    const { retryable, message } = error as SkaldError;
    if (retryable && failures === 1) logger.warn(`${message}; waiting for it`);
    return retryable;
  };
  const waiting = { mayRepeat, signal: options.signal, firstPauseMs: redialMs, maxPauseMs: redialMs };
  const nats = await (options.wait ? retry(dial, waiting) : dial());
  // From here on a refusal may be a server that is still loading its accounts, so keep trying.
  Object.assign((nats as unknown as { options: ConnectionOptions }).options, { ignoreAuthErrorAbort: true });
  const servers = [settings.servers].flat().sort().join();
  return new Bus(nats, { namespace, servers, logger, inboxPrefix: settings.inboxPrefix, jsDomain, keys });
}

function setting(options: ConnectOptions, name: Setting): string | undefined {
  return options[name] ?? ((options.env ?? process.env)[variables[name]] || undefined);
}

function natsOptions(options: ConnectOptions): ConnectionOptions {
  const urls = parseUrls(setting(options, "server") ?? "127.0.0.1:4222");
  return {
    // Hosts only, so that no message or log can repeat a password.
    servers: urls.map((url) => url.host),
    ...login(options, urls),
    ...signer(options),
    ...tls(options, urls),
    inboxPrefix: setting(options, "inboxPrefix"),
    name: "skald",
    timeout: 3000,
    noAsyncTraces: true,
    maxReconnectAttempts: -1,
    reconnectTimeWait: redialMs,
    reconnectJitterTLS: redialMs,
    pingInterval: 2000,
    maxPingOut: 3,
  };
}

/** A login in the URL comes before the options, and those before the variables. */
function login(options: ConnectOptions, urls: readonly URL[]): Pick<ConnectionOptions, "user" | "pass" | "token"> {
  const url = urls.find(({ username }) => username);
  if (!url && options.token) return { token: options.token };
  const given = url ? decodeURIComponent(url.username) : options.user;
  const user = given ?? setting(options, "user");
  const pass = url ? decodeURIComponent(url.password) : setting(options, "password");
  return pass ? { user, pass } : { token: given ?? setting(options, "token") ?? user };
}

/** Reads the file at each connect, so that it can be rotated. */
function signer(options: ConnectOptions): Pick<ConnectionOptions, "authenticator"> {
  const first = readSigner(options);
  if (!first) return {};
  let latest = first;
  return {
    authenticator(nonce) {
      try {
        latest = readSigner(options) ?? latest;
      } catch {
        // The file is being replaced. An exception here would close the connection for good.
      }
      return latest(nonce);
    },
  };
}

function readSigner(options: ConnectOptions): Authenticator | undefined {
  const creds = readSecret(options, "creds", "the credentials file");
  const nkey = readSecret(options, "nkey", "the NKey seed file");
  if (creds === undefined && nkey === undefined) return undefined;
  const authenticator =
    creds === undefined ? nkeyAuthenticator(Buffer.from(nkey ?? "")) : credsAuthenticator(Buffer.from(`${creds}\n`));
  try {
    authenticator("trial");
  } catch {
    throw new SkaldError("invalid", `the ${creds === undefined ? "NKey seed" : "credentials"} file is not valid`);
  }
  return authenticator;
}

function tls(options: ConnectOptions, urls: readonly URL[]): Pick<ConnectionOptions, "tls"> {
  const files = {
    ca: readSecret(options, "tlsCa", "the certificate authority's file"),
    cert: readSecret(options, "tlsCert", "the client certificate"),
    key: readSecret(options, "tlsKey", "the client certificate's key"),
  };
  const handshakeFirst = options.tlsFirst ?? /^(1|true)$/i.test((options.env ?? process.env).NATS_TLSFIRST ?? "");
  const wanted = handshakeFirst || urls.some((url) => url.protocol === "tls:");
  if (!wanted && Object.values(files).every((text) => text === undefined)) return {};
  try {
    createSecureContext(files);
  } catch (error) {
    throw new SkaldError("invalid", `the client certificate or its key is not valid: ${messageOf(error)}`);
  }
  // The client checks the certificate of a server that is given by IP address against the name "localhost".
  const hosts = urls.map((url) => url.hostname.replace(/^\[|\]$/g, ""));
  const addresses = hosts.filter((host) => isIP(host) || host === "localhost");
  const check: typeof checkServerIdentity = (host, certificate) => {
    const names = host === "localhost" && addresses.length > 0 ? addresses : [host];
    const errors = names.map((name) => checkServerIdentity(name, certificate));
    return errors.includes(undefined) ? undefined : errors[0];
  };
  // Given paths, the client reads the files at each connect, so they can be rotated.
  const paths = {
    caFile: setting(options, "tlsCa"),
    certFile: setting(options, "tlsCert"),
    keyFile: setting(options, "tlsKey"),
  };
  return { tls: { ...paths, handshakeFirst, checkServerIdentity: check } as ConnectionOptions["tls"] };
}

function readSecret(options: ConnectOptions, name: Setting, label: string): string | undefined {
  const path = setting(options, name);
  try {
    return path === undefined ? undefined : readFileSync(path, "utf8").replaceAll("\r\n", "\n").trim();
  } catch (error) {
    // Without the path: by a common mistake, it is the secret itself.
    throw new SkaldError(
      "invalid",
      `cannot read ${label} (${variables[name]}): ${(error as NodeJS.ErrnoException).code}`,
    );
  }
}

/** A login that holds one of `,/?#` would be taken in part for a host's name, and so be looked up and logged. */
function parseUrls(list: string): URL[] {
  const parts = list.split(",").map((part) => part.trim());
  const splitLogin = !parts[0]?.includes("@") && parts.some((part) => part.includes("@") && !part.includes("://"));
  return parts.map((part) => {
    const address = part.includes("://") ? part : `nats://${part}`;
    const url = URL.canParse(address) ? new URL(address) : undefined;
    const plain = /^(nats|tls):\/\/([^/?#%]|%[\da-f]{2})+\/?$/i.test(address);
    if (url?.hostname && plain && !splitLogin) return url;
    const form = "nats://host:4222 or tls://host:4222, with any user and password percent-encoded";
    throw new SkaldError("invalid", `a NATS server's address must look like ${form}`);
  });
}
