import { fullAnswerOf } from "../core/answer.js";
import { type ErrorCode, messageOf, SkaldError } from "../core/errors.js";
import type { SagaInput } from "../core/inputs.js";
import { toJsonText } from "../core/json-form.js";
import { samePayload, toOptionalPayload } from "../core/payload.js";
import { commandFor } from "../core/pending.js";
import type { Answer, CommandMessage, DeadLetter, Op, Reply, Status } from "../core/protocol.js";
import type { SimulatedSaga } from "./simulated-saga.js";
import type { Story } from "./story.js";

/** A scenario's side of the talk with its saga: what was sent and not yet expected, and what a reply answers. */
export class Conversation {
  readonly saga: SimulatedSaga;
  readonly story: Story;
  readonly #sent: CommandMessage[] = [];
  readonly #expected = new Set<CommandMessage>();
  /** Oldest first. */
  #unheard: CommandMessage[] = [];
  #current: CommandMessage | undefined;
  #lettersHeard = 0;
  #refusal: SkaldError | undefined;

  constructor(saga: SimulatedSaga, story: Story) {
    this.saga = saga;
    this.story = story;
    this.#listen();
  }

  get answer(): Answer {
    return fullAnswerOf(this.saga.state);
  }

  expectCommand(op: Op, step: string, input?: unknown): void {
    const next = this.#unheard.shift();
    if (next?.op !== op || next.step !== step) {
      const instead = next ? `sent ${next.op} ${next.step}` : `sent nothing, and ${this.#where()}`;
      throw new Error(`expected ${op} ${step}, but the saga ${instead}`);
    }
    if (input !== undefined) expectSame(`the input of ${step}`, input, next.input);
    this.#expected.add(next);
    this.#current = next;
  }

  /** Fails if a command, or one of this op, was sent and not expected. */
  expectNoCommand(op?: Op): void {
    const others = this.#unheard.filter((command) => op === undefined || command.op === op);
    if (others.length === 0) return;
    const names = others.map((command) => `${command.op} ${command.step}`).join(", ");
    throw new Error(`expected no further ${op ?? "command"}, but the saga sent ${names}`);
  }

  select(step: string, op: Op | undefined): void {
    this.#current = [...this.#expected].findLast((command) => command.step === step && (!op || command.op === op));
    if (!this.#current) throw new Error(`cannot answer ${op ?? "a command of"} ${step} before it has been expected`);
  }

  async reply(reply: Reply): Promise<void> {
    const command = this.#current;
    if (!command) throw new Error("there is no command to answer: expect one first");
    const recorded = this.saga.journal.length;
    const malformed = await this.saga.answer(command, reply);
    if (malformed) this.#refusal = new SkaldError("invalid", messageOf(malformed));
    if (this.saga.journal.length === recorded) {
      this.story.tell(command.id, `${reply.outcome} for ${command.op} ${command.step} changes nothing`);
    }
    this.#listen();
  }

  async request(input: SagaInput): Promise<void> {
    try {
      await this.saga.feed(input);
    } catch (error) {
      if (!(error instanceof SkaldError)) throw error;
      this.#refusal = error;
      this.story.tell(this.saga.state.id, `${input.type} is refused (${error.code})`);
    }
    this.#listen(input.type === "retry" ? (command) => this.#wasRetried(command) : undefined);
  }

  async advance(ms: number): Promise<void> {
    const until = this.story.now + ms;
    const { saga, story } = this;
    for (;;) {
      const timer = saga.nextTimer;
      const permitAt = saga.permits.nextAt(story.now);
      const at = Math.min(timer?.dueAt ?? Infinity, permitAt);
      if (at > until) break;
      story.now = Math.max(story.now, at);
      const inLine = saga.sendings.find(({ inLine, send }) => inLine && send.task.step === timer?.step);
      if (timer?.dueAt === at && !inLine) await this.request(saga.expiryOf(timer));
      else if (timer?.dueAt === at && inLine) saga.wake(inLine);
      this.#listen();
    }
    this.story.now = until;
  }

  async restart(downForMs: number): Promise<void> {
    this.story.now += downForMs;
    this.story.tell(this.saga.state.id, "the engine restarts");
    this.saga.restart(downForMs);
    this.#listen(() => true);
    await this.advance(0);
  }

  expectRefusal(code: ErrorCode): void {
    const refusal = this.#refusal;
    this.#refusal = undefined;
    if (refusal?.code === code) return;
    throw new Error(
      `expected a refusal as ${code}, but got ${refusal ? `${refusal.code}: ${refusal.message}` : "none"}`,
    );
  }

  expectNoRefusal(): void {
    if (this.#refusal) throw new Error(`the saga refused that as ${this.#refusal.code}: ${this.#refusal.message}`);
  }

  expectLetter(fields: Partial<DeadLetter>): void {
    const letter = this.saga.letters[this.#lettersHeard++];
    if (!letter) throw new Error("expected a dead letter, but there is no new one");
    expectFields("the dead letter", fields, letter);
  }

  /** Also fails if a command or a dead letter went by unexpected. */
  expectStatus(status: Status): void {
    if (this.answer.status !== status) throw new Error(`expected the saga to be ${status}, but it ${this.#where()}`);
    this.expectNoCommand();
    const letter = this.saga.letters[this.#lettersHeard];
    if (letter) throw new Error(`expected no further dead letter, but ${letter.step} raised one (${letter.cause})`);
  }

  #where(): string {
    const { status, step, reason } = this.answer;
    return `is ${status}${step ? ` at ${step}` : ""}${reason ? `: ${reason}` : ""}`;
  }

  #wasRetried({ step }: CommandMessage): boolean {
    const since = this.saga.journal.findLastIndex(({ type }) => type === "intervened");
    const events = this.#refusal ? [] : this.saga.journal.slice(since);
    return events.some((event) => event.type === "resumed" || (event.type === "stepRetried" && event.step === step));
  }

  /** Notes new commands. Those that go out again may be expected again, for as long as they are in flight. */
  #listen(goesAgain?: (command: CommandMessage) => boolean): void {
    const granted = this.saga.permits.grant(this.story.now);
    const inFlight = this.saga.sendings.flatMap(({ send: { task, op }, inLine }) => {
      const isOwn = (command: Pick<CommandMessage, "key" | "op">): boolean =>
        command.key === task.key && command.op === op;
      const earlier = this.#sent.find(isOwn);
      if (inLine) return earlier ?? [];
      const command = earlier ?? commandFor(this.saga.state, task, op, 1);
      if (!earlier) this.#sent.push(command);
      const again = goesAgain?.(command) || granted.some(isOwn);
      if (!earlier || (again && !this.#unheard.includes(command))) this.#unheard.push(command);
      return command;
    });
    this.#unheard = this.#unheard.filter((command) => inFlight.includes(command) || !this.#expected.has(command));
  }
}

export function expectSame(what: string, expected: unknown, actual: unknown): void {
  const [wanted, found] = [expected, actual].map((value) => toOptionalPayload(value, what));
  if (samePayload(wanted, found)) return;
  throw new Error(`${what} differs\n  expected ${toJsonText(wanted)}\n  but was  ${toJsonText(found)}`);
}

export function expectFields(what: string, expected: object, actual: object | undefined): void {
  const fields = Object.entries(actual ?? {}).filter(([name]) => name in expected);
  expectSame(what, expected, Object.fromEntries(fields));
}
