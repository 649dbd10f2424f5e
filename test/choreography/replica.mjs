// A service that hears its own events, as a process that kills itself at a chosen moment.
import BetterSqlite from "better-sqlite3";
import { pino } from "pino";
import { connect, event, sqlite, startParticipants, subscriber } from "skald-sagas";
import { z } from "zod";

const [server, namespace, file, dieAt] = process.argv.slice(2);
const reach = (moment) => moment === dieAt && process.kill(process.pid, "SIGKILL");
const Rang = event("Rang", z.object({ n: z.number() }));
const store = sqlite(new BetterSqlite(file));
const bell = subscriber("bell", store);
bell.outbox({ publishes: [Rang] });
if (dieAt === "beforeRemove") store.events.witness.keepCopies = () => reach("beforeRemove");
else {
  bell.on(Rang, {
    run({ data, tx }) {
      tx.exec(`INSERT INTO effects VALUES ('${data.n}')`);
      reach("beforeCommit");
    },
  });
}

const bus = await connect({ server, namespace, logger: pino({ level: "silent" }) });
// The client's own acknowledgements go straight to its protocol.
const { protocol } = bus.nats;
const publish = protocol.publish.bind(protocol);
protocol.publish = (subject, ...rest) => {
  if (subject.startsWith("$JS.ACK.")) reach("beforeAck");
  publish(subject, ...rest);
};
await startParticipants(bus, [bell], { maxEventBytes: 2 ** 24 });
process.on("disconnect", () => process.exit());
