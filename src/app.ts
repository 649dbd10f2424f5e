import type { Logger } from "pino";
import { isSaga, type SagaDefinition } from "./core/definition.js";
import { SkaldError } from "./core/errors.js";
import { isSchedule, type Schedule } from "./core/schedule.js";
import { isParticipant, type Participant } from "./participants/implement.js";

export type Role = "engine" | "participants" | "all";

/** What an application's default export is told. */
export interface AppContext {
  /** The folder for embedded databases. */
  readonly dataDir: string;
  /** An engine runs no participants, so it need not open their databases. */
  readonly role: Role;
  /** The names of the participants to run, if not all. */
  readonly only?: string[];
  readonly logger: Logger;
}

export interface App {
  readonly sagas?: readonly SagaDefinition[];
  readonly schedules?: readonly Schedule[];
  readonly participants?: readonly Participant[];
  /** Called once the engine and the participants have stopped. */
  close?(): unknown;
}

export type AppFactory = (context: AppContext) => App | Promise<App>;

/** An application, cut down to what this process runs. */
export type OpenApp = Required<App>;

const shape =
  "export sagas and participants by name, or default-export a function that returns { sagas, participants }";

/** Finds the application in a module's exports. `label` names the module in errors. */
export async function openApp(exports: Record<string, unknown>, label: string, context: AppContext): Promise<OpenApp> {
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `${label} ${problem}`);
  const app: App | undefined = typeof exports.default === "function" ? await exports.default(context) : gather(exports);
  const close = (): unknown => app?.close?.();
  try {
    const { sagas = [], schedules = [], participants = [] } = app ?? {};
    if (!Array.isArray(sagas) || !sagas.every(isSaga))
      throw refuse("gives sagas that are not a list of finished sagas");
    if (!Array.isArray(participants) || !participants.every(isParticipant)) {
      throw refuse("gives participants that are not a list of what implement() returns");
    }
    const { role, only } = context;
    const unknown = only?.find((name) => !participants.some((participant) => participant.name === name));
    if (unknown !== undefined) throw refuse(`has no participant named ${unknown}`);
    const chosen = {
      sagas: role === "participants" ? [] : sagas,
      schedules: role === "participants" ? [] : schedules,
      participants: role === "engine" ? [] : participants.filter(({ name }) => only?.includes(name) ?? true),
    };
    if (chosen.sagas.length + chosen.participants.length > 0) return { ...chosen, close };
    const wanted = { engine: "sagas", participants: "participants", all: "sagas or participants" }[role];
    throw refuse(`has no ${wanted}: ${shape}`);
  } catch (error) {
    await close();
    throw error;
  }
}

/** Lists count too, as in `export const sagas = [v1, v2]`. What is exported twice counts once. */
function gather(exports: Record<string, unknown>): App {
  const whole = exports.default as App | null | undefined;
  if (whole?.sagas || whole?.participants) return whole;
  const values = [...new Set(Object.values(exports).flat())];
  return {
    sagas: values.filter(isSaga),
    schedules: values.filter(isSchedule),
    participants: values.filter(isParticipant),
  };
}
