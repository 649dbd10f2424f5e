import { type Duration, toPositiveMs } from "./duration.js";
import { SkaldError } from "./errors.js";
import { checkName } from "./names.js";
import { checkOptions } from "./options.js";
import { isSchema, type Schema } from "./schema.js";
import { type ParsedField, readSensitive, type SentField } from "./sensitive.js";

export type Encoding = "msgpack" | "json";

export interface CommandSpec {
  readonly input: Schema;
  readonly output: Schema;
  /** The definite refusals, by code, each with the schema of its data. A retryable step's command has none. */
  readonly rejects?: Readonly<Record<string, Schema>>;
  /** Whether the participant can undo the command. A compensable step needs this. */
  readonly undoable?: boolean;
  /** Holds for the attempts of all ops together, across every engine and replica of the namespace. */
  readonly limit?: LimitSpec;
  /** Fields of the input, the output or a rejection that operators must ask to see, such as `card.number`. */
  readonly sensitive?: readonly string[];
}

export interface LimitSpec {
  /** No period of that length holds more calls than these. */
  readonly rate?: { readonly calls: number; readonly per: Duration };
  /** How many calls may be at work at once. */
  readonly concurrency?: number;
  /** How long a call that is never answered counts against `concurrency`. Default 1 min, as `handlerTimeout`. */
  readonly maxCallTime?: Duration;
}

export interface CommandLimit {
  readonly rate: { readonly calls: number; readonly perMs: number } | undefined;
  readonly concurrency: number | undefined;
  readonly maxCallMs: number;
}

/** One command of one participant: all that a saga and that participant have to agree on. */
export interface Command<
  Input extends Schema = Schema,
  Output extends Schema = Schema,
  Rejects extends Readonly<Record<string, Schema>> = Readonly<Record<string, Schema>>,
  Undoable extends boolean = boolean,
> {
  readonly participant: string;
  readonly name: string;
  readonly input: Input;
  readonly output: Output;
  readonly rejects: Rejects;
  readonly undoable: Undoable;
  readonly encoding: Encoding;
  readonly limit?: CommandLimit;
  readonly sensitive?: readonly string[];
}

export type Contract = Readonly<Record<string, Command>>;

type CommandOf<Spec extends CommandSpec> = Command<
  Spec["input"],
  Spec["output"],
  Spec extends { rejects: infer Rejects extends Readonly<Record<string, Schema>> } ? Rejects : Record<never, Schema>,
  Spec extends { undoable: true } ? true : false
>;

type JournaledField<Spec extends CommandSpec> =
  | SentField<Spec["input"]>
  | ParsedField<Spec["output"] | (Spec extends { rejects: infer Rejects } ? Rejects[keyof Rejects] : never)>;

/** Refuses a sensitive field that none of the command's payloads has in a journal. */
type WithKnownFields<Specs extends Record<string, CommandSpec>> = {
  readonly [Name in keyof Specs]: { readonly sensitive?: readonly JournaledField<Specs[Name]>[] };
};

export interface ContractOptions {
  /** How the engine encodes this participant's commands. MessagePack by default. */
  readonly encoding?: Encoding;
}

/** Codes that the engine itself gives to a failure. A participant's must not be mistaken for them. */
export const reservedCodes = ["timedOut", "cancelled"];

/** Declares a participant's commands. */
export function contract<const Specs extends Record<string, CommandSpec>>(
  participant: string,
  specs: Specs & NoInfer<WithKnownFields<Specs>>,
  options: ContractOptions = {},
): { readonly [Name in keyof Specs]: CommandOf<Specs[Name]> } {
  checkName(participant, "the participant's name");
  checkOptions(`contract ${participant}`, options, { encoding: true });
  const { encoding = "msgpack" } = options;
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `contract ${participant}: ${problem}`);
  if (encoding !== "msgpack" && encoding !== "json") throw refuse('encoding must be "msgpack" or "json"');
  const commands: Record<string, Command> = {};
  for (const [name, spec] of Object.entries<CommandSpec>(specs)) {
    checkName(name, "the command's name");
    checkOptions(`command ${participant}.${name}`, spec, {
      input: true,
      output: true,
      rejects: true,
      undoable: "boolean",
      limit: true,
      sensitive: true,
    });
    const { input, output, rejects = {}, undoable = false } = spec;
    for (const [part, schema] of [["input", input], ["output", output], ...Object.entries(rejects)]) {
      if (!isSchema(schema)) throw refuse(`${name} needs a Standard Schema for ${part}`);
    }
    const reserved = reservedCodes.find((code) => Object.hasOwn(rejects, code));
    if (reserved) throw refuse(`${name} cannot reject with ${reserved}, which is the engine's own code`);
    const limit = spec.limit === undefined ? undefined : readLimit(`the limit of ${participant}.${name}`, spec.limit);
    const sensitive = readSensitive(`command ${participant}.${name}`, spec.sensitive);
    commands[name] = { participant, name, input, output, rejects, undoable, encoding, limit, sensitive };
  }
  return commands as { [Name in keyof Specs]: CommandOf<Specs[Name]> };
}

/** An engine keeps a note of each call that still counts. */
const maxLimit = 10_000;

function readLimit(owner: string, spec: LimitSpec): CommandLimit {
  checkOptions(owner, spec, { rate: true, concurrency: true, maxCallTime: true });
  const { rate, concurrency, maxCallTime = 60_000 } = spec;
  checkOptions(`${owner}: rate`, rate, { calls: true, per: true });
  if (!rate && concurrency === undefined) throw new SkaldError("invalid", `${owner} needs a rate or a concurrency`);
  const count = (value: number, name: string): number => {
    if (Number.isInteger(value) && value >= 1 && value <= maxLimit) return value;
    throw new SkaldError("invalid", `${owner}: ${name} must be a whole number from 1 to ${maxLimit}`);
  };
  return {
    rate: rate && { calls: count(rate.calls, "rate.calls"), perMs: toPositiveMs(rate.per, `${owner}: rate.per`) },
    concurrency: concurrency === undefined ? undefined : count(concurrency, "concurrency"),
    maxCallMs: toPositiveMs(maxCallTime, `${owner}: maxCallTime`),
  };
}

/** `participant.command`, as journals and screens name it. */
export function commandName(command: Command): string {
  return `${command.participant}.${command.name}`;
}

/** Takes what `commandName` gives. */
export function participantOf(command: string): string {
  return command.slice(0, command.indexOf("."));
}
