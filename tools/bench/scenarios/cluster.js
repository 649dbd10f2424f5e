import { streamName } from "../../../dist/persistence/namespace.js";
import { streamInfo } from "../../../dist/transport/jetstream/api.js";
import { interleave } from "../rounds.js";
import { Skald } from "../skald.js";

export function cluster(settings) {
  const single = { label: "Skald, one broker", start: (scope, { wrap }) => Skald.start(scope, { wrap }) };
  return interleave({ single, cluster: { label: "Skald, three brokers and replicas", start } }, settings);
}

async function start(scope, { wrap }) {
  const skald = await Skald.start(scope, { wrap, cluster: true });
  const { config } = await streamInfo(skald.bus, streamName(skald.bus, "log_0"));
  if (config.num_replicas !== 3) throw new Error(`the log has ${config.num_replicas} replicas, not 3`);
  return skald;
}
