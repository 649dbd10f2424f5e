import { sensitiveFieldsOf } from "../core/definition.js";
import { serving } from "../participants/implement.js";
import type { Check, World } from "./check.js";

/** The marks of every saga, command and event that can take part in a check. */
export function sensitiveFieldsIn({ saga, cases }: Check, { participants }: World): string[] {
  const registries = participants.map((participant) => participant[serving].registry);
  const rivals = Object.values(cases).flatMap(({ rival }) => (rival && "saga" in rival ? rival.saga : []));
  const sagas = [...(saga ? [saga] : []), ...rivals, ...registries.flatMap(({ sagas }) => [...sagas.values()])];
  const commands = participants.flatMap(({ contract }) => Object.values(contract));
  return [
    ...sagas.flatMap(sensitiveFieldsOf),
    ...commands.flatMap(({ sensitive = [] }) => sensitive),
    ...registries.flatMap(({ sensitive }) => [...sensitive]),
  ];
}
