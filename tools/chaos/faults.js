// What goes wrong, and when. Faults come in storms that overlap, with a calm after each in which work gets done.
import { setTimeout as sleep } from "node:timers/promises";

const maxFaultsPerStorm = 6;
const stormSpreadMs = 2000;

/** Each way to harm one target for a while. It resolves once the harm is mended. */
const harms = {
  async kill(member, forMs) {
    await member.kill();
    await sleep(forMs);
    await member.start();
  },
  async stop(member, forMs) {
    await member.stop();
    await sleep(forMs);
    await member.start();
  },
  freeze: (member, forMs) =>
    during(
      forMs,
      () => member.child.freeze(),
      () => member.child.thaw(),
    ),
  cut: (link, forMs) => onLink(link, forMs, () => link.cut()),
  silence: (link, forMs) => onLink(link, forMs, () => link.silence()),
  // The delay follows from the length, so that the seed decides it too.
  delay: (link, forMs) => onLink(link, forMs, () => link.delay(20 + (forMs % 900))),
  outage: ({ system }, forMs) =>
    during(
      forMs,
      () => system.setOutage(true),
      () => system.setOutage(false),
    ),
  async crash({ postgres }, forMs) {
    await postgres.kill();
    await sleep(forMs);
    await postgres.restart();
  },
};

function onLink(link, forMs, begin) {
  return during(forMs, begin, () => link.mend());
}

async function during(forMs, begin, end) {
  await retryWhileUnavailable(begin);
  await sleep(forMs);
  await retryWhileUnavailable(end);
}

/** An outside system's switch is in a database, which another fault may have taken away for a while. */
async function retryWhileUnavailable(action) {
  for (const deadline = Date.now() + 60_000; ; await sleep(200)) {
    try {
      return await action();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Every kind of fault: its harm, the targets that it takes one or all of, and its shortest and longest time. */
function deckOf(fleet, systems) {
  const { brokers, engines, replicas, members, links, postgres } = fleet;
  const one = (harm, noun, among, ms) => ({ kind: `${harm} ${noun}`, harm, among, ms });
  const all = (harm, noun, among, ms) => ({ ...one(harm, noun, among, ms), all: true });
  const groups = { broker: brokers, engine: engines, replica: replicas };
  return [
    ...Object.entries(groups).flatMap(([noun, group]) => [
      one("kill", noun, group, [0, 4000]),
      one("stop", noun, group, [0, 2000]),
      one("freeze", noun, group, [500, 8000]),
      all("kill", `every ${noun}`, group, [0, 4000]),
    ]),
    all("freeze", "every replica", replicas, [2000, 8000]),
    all("kill", "everything", members, [0, 2000]),
    one("cut", "link", links, [0, 5000]),
    all("cut", "every link", links, [0, 2000]),
    one("silence", "link", links, [1000, 10_000]),
    one("delay", "link", links, [2000, 6000]),
    ...Object.entries(systems).map(([name, system]) => one("outage", name, [{ name, system }], [2000, 10_000])),
    ...(postgres ? [one("crash", "database", [{ name: "PostgreSQL", postgres }], [0, 3000])] : []),
  ];
}

/** Yields storms without end. Kinds are dealt from a shuffled deck, so every kind comes before any comes twice. */
export function* storms(fleet, systems, random) {
  const deck = deckOf(fleet, systems);
  for (let hand = []; ; ) {
    if (hand.length === 0) hand = random.shuffled(deck);
    const size = random.between(2, maxFaultsPerStorm);
    const taken = new Set();
    const storm = [];
    hand = hand.filter(({ kind, harm, among, all, ms }) => {
      const targets = all ? among : [random.pick(among)];
      if (storm.length === size || targets.some((target) => taken.has(target))) return true;
      for (const target of targets) taken.add(target);
      storm.push({ kind, harm, targets, afterMs: random.between(0, stormSpreadMs), forMs: random.between(...ms) });
      return false;
    });
    yield storm;
  }
}

/** Resolves once every fault of the storm is mended. */
export async function unleash(storm, onFault) {
  const results = await Promise.allSettled(
    storm.map(async (fault) => {
      await sleep(fault.afterMs);
      onFault(fault);
      await Promise.all(fault.targets.map((target) => harms[fault.harm](target, fault.forMs)));
    }),
  );
  for (const { status, reason } of results) if (status === "rejected") throw reason;
}
