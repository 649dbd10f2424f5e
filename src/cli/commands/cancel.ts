import type { Command } from "commander";
import { liveStatuses } from "../../operator/statuses.js";
import { type RemedyFlags, withRemedy } from "../operate/remedy-options.js";

export function registerCancel(program: Command): void {
  const command = program.command("cancel").description("undo sagas that are not past their point of no return");
  const examples = ['checkout order-1042 --reason "the customer called"', "checkout --step stock --older-than 1h"];
  withRemedy(command, liveStatuses, examples).action(
    async (saga: string | undefined, id: string | undefined, flags: RemedyFlags) =>
      (await import("../operate/apply-remedy.js")).applyRemedy(saga, id, flags, { type: "cancel" }),
  );
}
