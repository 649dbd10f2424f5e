import { connect } from "nats";
import { cleanUp } from "../support/index.js";

export async function manager(url) {
  const nats = await connect({ servers: url.split(","), reconnect: false });
  cleanUp(() => nats.close());
  return nats.jetstreamManager({ timeout: 60_000 });
}
