// Why a first connection to NATS failed, and whether waiting can help.
import type { ConnectionOptions } from "nats";
import { messageOf, SkaldError } from "../core/errors.js";

/** The codes of the NATS client for a login or an option, and those of Node and OpenSSL for a handshake or a certificate. */
const refusalCodes =
  /AUTH(?!ENTICATION_TIMEOUT)|ACCOUNT_EXPIRED|_OPT|TLS|SSL|CERT|CRL|^UNABLE_TO_|^INVALID_(CA|PURPOSE)|PATH_LENGTH|HOSTNAME_MISMATCH/;
/** The server's own errors come as text, and the client has a code for only a few of them. */
const refusalWords = /auth|tls|cert|ssl|option/i;

export function connectFailure(error: unknown, { tls, servers }: ConnectionOptions): SkaldError {
  const { code = "" } = error as NodeJS.ErrnoException;
  const timedOut = code === "TIMEOUT" || code === "CONNECTION_TIMEOUT";
  // The client drops the TLS alert that says so, and reports silence.
  const silent = timedOut || ["DISCONNECT", "ECONNRESET", "EPIPE"].includes(code);
  const mute = timedOut || code === "CONNECTION_REFUSED";
  const hints = [
    tls && silent ? " (the server may want another client certificate)" : "",
    tls && !tls.handshakeFirst && mute ? " (if the server has handshake_first, pass --tlsfirst)" : "",
  ];
  // In a refusal the server was reached, and one side would not have the other. Waiting does not mend that.
  const refused =
    code === "" || code === "NATS_PROTOCOL_ERR" ? refusalWords.test(messageOf(error)) : refusalCodes.test(code);
  return new SkaldError(
    refused ? "invalid" : "unavailable",
    `cannot connect to NATS at ${servers}: ${messageOf(error)}${hints.join("")}`,
  );
}
