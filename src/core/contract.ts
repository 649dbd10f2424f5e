import { SkaldError } from "./errors.js";
import { checkName } from "./names.js";
import { checkOptions } from "./options.js";
import { isSchema, type Schema } from "./schema.js";

export type Encoding = "msgpack" | "json";

export interface CommandSpec {
  readonly input: Schema;
  readonly output: Schema;
  /** The definite refusals, by code, each with the schema of its data. A retryable step's command has none. */
  readonly rejects?: Readonly<Record<string, Schema>>;
  /** Whether the participant can undo the command. A compensable step needs this. */
  readonly undoable?: boolean;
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
}

export type Contract = Readonly<Record<string, Command>>;

type CommandOf<Spec extends CommandSpec> = Command<
  Spec["input"],
  Spec["output"],
  Spec extends { rejects: infer Rejects extends Readonly<Record<string, Schema>> } ? Rejects : Record<never, Schema>,
  Spec extends { undoable: true } ? true : false
>;

export interface ContractOptions {
  /** How the engine encodes this participant's commands. MessagePack by default. */
  readonly encoding?: Encoding;
}

/** Codes that the engine itself gives to a failure. A participant's must not be mistaken for them. */
const reservedCodes = ["timedOut", "cancelled"];

/** Declares a participant's commands. */
export function contract<const Specs extends Record<string, CommandSpec>>(
  participant: string,
  specs: Specs,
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
    checkOptions(`command ${participant}.${name}`, spec, { input: true, output: true, rejects: true, undoable: true });
    const { input, output, rejects = {}, undoable = false } = spec;
    for (const [part, schema] of [["input", input], ["output", output], ...Object.entries(rejects)]) {
      if (!isSchema(schema)) throw refuse(`${name} needs a Standard Schema for ${part}`);
    }
    const reserved = reservedCodes.find((code) => Object.hasOwn(rejects, code));
    if (reserved) throw refuse(`${name} cannot reject with ${reserved}, which is the engine's own code`);
    commands[name] = { participant, name, input, output, rejects, undoable, encoding };
  }
  return commands as { [Name in keyof Specs]: CommandOf<Specs[Name]> };
}

/** `participant.command`, as journals and screens name it. */
export function commandName(command: Command): string {
  return `${command.participant}.${command.name}`;
}
