// What goes wrong, and when. Faults come in storms that overlap, with a calm after each in which work gets done.
import { setTimeout as sleep } from "node:timers/promises";
import { canFill } from "./disk.js";
import { Random } from "./random.js";

const maxFaultsPerStorm = 6;
const stormSpreadMs = 2000;
/** A restore stops all work until the operator has audited every row, so it is not in every deal. */
const dealsPerRestore = 3;

/** Each way to harm one target for a while. It resolves once the harm is mended. */
const harms = {
  kill: (member, forMs) => whileDown(member, forMs, () => {}),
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
  /** Whether the connections are reset or fall silent follows from the length too. */
  split: ({ routes }, forMs) =>
    Promise.all(routes.map((route) => (forMs % 2 ? harms.cut(route, forMs) : harms.silence(route, forMs)))),
  damage: (member, forMs) => whileDown(member, forMs, () => member.disk.damage(new Random(forMs, "damage"))),
  wipe: (member, forMs) => whileDown(member, forMs, () => member.disk.wipe()),
  async "roll back"(member, forMs) {
    await whileFrozen([member], () => member.disk.backUp());
    await sleep(forMs);
    await whileDown(member, 0, () => member.disk.restore());
  },
  /** A server whose disk was full takes no writes until it is restarted. */
  async fill(member, forMs) {
    await whileFrozen([member], () => member.disk.fill());
    await sleep(forMs);
    await whileDown(member, 0, () => member.disk.makeRoom());
  },
  /** Every broker goes back to one moment. The `others` are killed with them, and the `absent` never saw a later one. */
  async restore({ fleet, others, absent }, forMs) {
    const { brokers } = fleet;
    await Promise.all(absent.map((member) => member.kill()));
    const backupAt = Date.now();
    await whileFrozen(brokers, () => brokers.map(({ disk }) => disk.backUp()));
    await sleep(forMs);
    await Promise.all([...brokers, ...others].map((member) => member.kill()));
    for (const { disk } of brokers) disk.restore();
    fleet.backupAt = backupAt;
    await Promise.all([...brokers, ...others, ...absent].map((member) => member.start()));
  },
  pause: ({ name, fleet }, forMs) =>
    during(
      forMs,
      () => command(fleet, "pause", name),
      () => command(fleet, "resume", name),
    ),
  async crash({ postgres }, forMs) {
    await postgres.kill();
    await sleep(forMs);
    await postgres.restart();
  },
};

async function command(fleet, ...args) {
  const { code, stderr } = await fleet.cli(...args);
  if (code !== 0) throw new Error(stderr);
}

async function whileDown(member, forMs, action) {
  await member.kill();
  action();
  await sleep(forMs);
  await member.start();
}

async function whileFrozen(members, action) {
  for (const { child } of members) child.freeze();
  // A signal takes a moment to stop every thread.
  await sleep(50);
  try {
    action();
  } finally {
    for (const { child } of members) child.thaw();
  }
}

function onLink(link, forMs, begin) {
  return during(forMs, begin, () => link.mend());
}

async function during(forMs, begin, end) {
  await retryWhileUnavailable(begin);
  await sleep(forMs);
  await retryWhileUnavailable(end);
}

/** A switch is in a database or at the engines, which another fault may have taken away for a while. */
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
function deckOf(fleet, systems, deal, firstRestore) {
  const { brokers, engines, replicas, members, links, routes, postgres } = fleet;
  const one = (harm, noun, among, ms) => ({ kind: `${harm} ${noun}`, harm, among, ms });
  const all = (harm, noun, among, ms) => ({ ...one(harm, noun, among, ms), all: true });
  const groups = { broker: brokers, engine: engines, replica: replicas };
  const between = (name, wanted) => ({ name, routes: routes.filter(({ ends }) => ends.length > 0 && wanted(ends)) });
  const cutOff = brokers.map(({ name }, index) => between(name, (ends) => ends.includes(index)));
  const opposite = brokers.map(({ name }, index) => between(`all but ${name}`, (ends) => !ends.includes(index)));
  // Always the same broker, since a disk that is damaged stays so. The other two keep every copy that matters.
  const weak = brokers.slice(-1);
  const pausable = ["trip", "vault.pay", "payments.capture"].map((name) => ({ name, fleet }));
  const restoring = (noun, others = [], absent = []) => ({
    ...one("restore", noun, [{ name: noun, fleet, others, absent }], [1000, 5000]),
    takes: [...brokers, ...others, ...absent, ...pausable],
  });
  const restores = [
    restoring("every broker, with no other process left", engines, replicas),
    restoring("every broker"),
    restoring("every broker, with no engine left", engines),
  ];
  return [
    { ...one("split", "one broker off", cutOff, [1000, 10_000]), takes: routes },
    { ...one("split", "two brokers apart", opposite, [1000, 10_000]), takes: routes },
    { ...one("split", "every broker", [between("all", () => true)], [1000, 6000]), takes: routes },
    one("damage", "a broker's files", weak, [0, 2000]),
    one("wipe", "a broker's files", weak, [0, 2000]),
    one("roll back", "a broker's files", weak, [1000, 5000]),
    ...(canFill
      ? [one("fill", "a broker's disk", brokers, [1000, 5000]), all("fill", "every disk", brokers, [1000, 4000])]
      : []),
    ...(deal % dealsPerRestore === 0 ? [restores[(firstRestore + deal / dealsPerRestore) % restores.length]] : []),
    // A restore would bring back a pause that has been ended, so it takes these too.
    one("pause", "a saga or a command", pausable, [1000, 6000]),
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
  const firstRestore = random.between(0, 2);
  for (let [hand, deal] = [[], 0]; ; ) {
    if (hand.length === 0) hand = random.shuffled(deckOf(fleet, systems, deal++, firstRestore));
    const size = random.between(2, maxFaultsPerStorm);
    const taken = new Set();
    const storm = [];
    hand = hand.filter(({ kind, harm, among, all, ms, takes }) => {
      const targets = all ? among : [random.pick(among)];
      if (storm.length === size || (takes ?? targets).some((target) => taken.has(target))) return true;
      for (const target of takes ?? targets) taken.add(target);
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
