// What must compile and what must not. It never runs. Both TypeScript 7 and TypeScript 5 are put through it.
import { type Answer, type Client, type Handle, type SagaDefinition, saga } from "skald-sagas";
import { contract, event } from "skald-sagas/contract";
import { type Scenario, scenario } from "skald-sagas/testing";
import { z } from "zod";

type Same<A, B> = [A, B] extends [B, A] ? (0 extends 1 & A ? false : true) : false;
declare function typeOf<A>(value: A): { is<B>(same: Same<A, B>): void };

const Empty = z.object({});
const shop = contract("shop", {
  hold: { input: Empty, output: z.object({ holdId: z.string() }), rejects: { soldOut: Empty }, undoable: true },
  coupon: { input: Empty, output: Empty, rejects: { expired: Empty, forged: Empty } },
  charge: { input: Empty, output: z.object({ cents: z.int() }), rejects: { declined: Empty } },
  mail: { input: Empty, output: Empty },
});
const none = () => ({});

const receipt = saga("receipt", { version: 1, input: Empty }).retryable("mail", shop.mail, none).returns();
const order = saga("order", { version: 1, input: z.array(z.string()) })
  .check("coupon", shop.coupon, none, { accept: ["expired"] })
  .waitFor("approval", z.object({ by: z.string() }), { timeout: "1h" })
  .each(
    "sellers",
    ({ input }) => input,
    (seller) =>
      seller
        .compensable("hold", shop.hold, none, { expose: ({ holdId }) => holdId })
        .waitFor("accepted", z.int(), { timeout: "1h" }),
  )
  .parallel((group) => group.sleep("pause", "1s"))
  .pivot("payment", shop.charge, none, { expose: ({ cents }) => ({ cents }) })
  .saga("receipt", receipt, none)
  .returns(({ results }) => ({ paid: results.payment.cents }));
const start = { id: 1, input: ["acme"] };

export async function signals(client: Client) {
  await client.signal(order, 1, { name: "approval", signalId: 1, data: { by: "finance" } });
  await client.signal(order, 1, { name: "sellers[acme].accepted", signalId: 1, data: 3 });
  await client.signal("order", 1, { name: "anything", signalId: 1 });
  // @ts-expect-error
  await client.signal(order, 1, { name: "aproval", signalId: 1, data: { by: "finance" } });
  // @ts-expect-error
  await client.signal(order, 1, { name: "approval", signalId: 1, data: 3 });
}

export async function until(client: Client) {
  for (const until of ["coupon", "approval", "sellers", "sellers[acme].hold", "pause", "receipt.mail"] as const) {
    await client.run(order, { ...start, until });
  }
  const handle = await client.start(order, start);
  await handle.outcome({ until: "payment" });
  // @ts-expect-error
  await handle.outcome({ until: "paymnet" });
  // @ts-expect-error
  await client.run(order, { ...start, until: "paymnet" });
  // @ts-expect-error
  await client.outcome(order, 1, { until: "hold" });
  // @ts-expect-error
  await client.outcome(order, 1, { until: "sellers.hold" });
  // @ts-expect-error
  await client.run(order, { id: 1, input: [1] });
}

export async function answers(client: Client) {
  const answer = await client.run(order, start);
  typeOf(answer.output).is<{ paid: number } | undefined>(true);
  // @ts-expect-error
  answer.output.paid;
  if (answer.status === "completed") typeOf(answer.output.paid).is<number>(true);
  if (answer.status === "compensated") {
    typeOf(answer.failure.code).is<"forged" | "soldOut" | "declined" | "timedOut" | "cancelled">(true);
  }
  // @ts-expect-error
  if (answer.failure?.code === "decline") return;

  typeOf(answer.exposed?.payment).is<{ cents: number } | undefined>(true);
  typeOf(answer.exposed?.["sellers[acme].hold"]).is<string | undefined>(true);
  // @ts-expect-error
  answer.exposed?.paymnet;
  // @ts-expect-error
  answer.exposed?.coupon;

  const named: Answer<{ paid: number }> = answer;
  if (named.status === "completed") typeOf(named.output).is<{ paid: number }>(true);
}

export async function looserTypes(client: Client, plain: SagaDefinition<string[], { paid: number }>, step: string) {
  const byName = await client.run("order", { ...start, until: step });
  typeOf(byName.failure?.code).is<string | undefined>(true);
  const answer: Answer = byName;
  await client.run(plain, { ...start, until: step });
  await client.run<string[], { paid: number }>("order", start);

  const other = saga("receipt", { version: 2, input: Empty }).sleep("nap", "1s").returns();
  await client.run(step ? receipt : other, { id: 1, input: {}, until: "nap" });
  const handle: Handle<{ paid: number }> = await client.start(order, start);
  return { answer, handle };
}

export async function scenarios() {
  const play = scenario(order, { input: ["acme"] });
  const { answer } = await play
    .expectRun("sellers[0].hold")
    .expectUndos("sellers[0].hold")
    .signal("approval", { by: "finance" })
    .expectExposed({ payment: { cents: 1 } })
    .expectCompensated({ step: "payment", code: "declined" });
  if (answer.status === "completed") typeOf(answer.output.paid).is<number>(true);
  // @ts-expect-error
  play.expectRun("paymnet");
  const loose: Scenario = play;
  loose.expectRun("anything");
  // @ts-expect-error
  play.expectUndos("sellers[0].hold", "hold");
  // @ts-expect-error
  play.expectStuck("paymnet");
  // @ts-expect-error
  play.expectDeadLetter({ step: "paymnet" });
  // @ts-expect-error
  play.signal("payment");
  // @ts-expect-error
  play.expectExposed({ paymnet: { cents: 1 } });
  // @ts-expect-error
  play.expectCompensated({ code: "expired" });
  // @ts-expect-error
  scenario.fromHistory(order, "").expectWaiting("aproval");
}

const charged = saga("charged", { version: 1, input: z.int() })
  .failIf("tooDear", ({ input }) => input > 100)
  .failIf("screening", ({ input }) => input === 13, { code: "fraud", data: ({ input }) => ({ input }) })
  .firstOf("payment", (first) =>
    first
      .pivot("card", shop.charge, none, { final: ["declined"] })
      .pivot("voucher", shop.hold, none, { when: ({ rejections }) => rejections.card === undefined }),
  )
  .returns(({ results: { payment } }) => (payment.by === "card" ? payment.output.cents : payment.output.holdId));

export async function choices(client: Client) {
  const answer = await client.run(charged, { id: 1, input: 1, until: "payment.card" });
  typeOf(answer.output).is<number | string | undefined>(true);
  type Code = "tooDear" | "fraud" | "declined" | "soldOut" | "timedOut" | "cancelled";
  typeOf(answer.failure?.code).is<Code | undefined>(true);
  const migrated = scenario(receipt, { input: {} }).migrate(charged).expectRun("payment.voucher");
  // @ts-expect-error
  migrated.expectRun("mail");
}

const Guests = z.object({ guests: z.array(z.object({ passport: z.string() })) });
contract("hotel", {
  book: { input: Guests, output: z.object({ pin: z.string() }), sensitive: ["guests.passport", "pin"] },
});
// @ts-expect-error None of the command's schemas has this field.
contract("hotel", { book: { input: Guests, output: Guests, sensitive: ["guests.pasport"] } });
saga("stay", { version: 1, input: Guests, sensitive: ["guests"] })
  // @ts-expect-error The signal has no such field.
  .waitFor("arrival", Guests, { timeout: "1d", sensitive: ["passport"] });
// @ts-expect-error The input has no such field.
saga("stay", { version: 1, input: Guests, sensitive: ["guest"] });
event("Arrived", Guests, { sensitive: ["guests.passport"] });
// @ts-expect-error The data has no such field.
event("Arrived", Guests, { sensitive: ["guests.name"] });

const Renamed = z.object({ card_token: z.string() }).transform(({ card_token }) => ({ cardToken: card_token }));
contract("vault", { keep: { input: Renamed, output: Renamed, sensitive: ["card_token", "cardToken"] } });
// @ts-expect-error A journal has an output only as it was parsed.
contract("vault", { keep: { input: Guests, output: Renamed, sensitive: ["card_token"] } });
// @ts-expect-error A journal has a command's input only as it was sent.
contract("vault", { keep: { input: Renamed, output: Guests, sensitive: ["cardToken"] } });
