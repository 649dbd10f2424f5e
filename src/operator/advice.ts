import { participantOf } from "../core/contract.js";
import { isLost, isStandIn } from "../core/lost.js";
import { presentTask, type SagaState } from "../core/state.js";
import type { Advice, Explanation } from "./explanation.js";

export function adviceFor(explanation: Explanation, state: SagaState): Advice | undefined {
  if (state.end) return undefined;
  const advice = whileServed(explanation, state);
  if (explanation.engine) return advice;
  const start = "start an engine (skald serve)";
  return explanation.status === "stuck"
    ? { ...advice, text: `${start}; ${advice.text}` }
    : { text: `${start}: the saga goes on from here by itself` };
}

function whileServed({ saga, id, version, listeners, stuckSteps, lastError }: Explanation, state: SagaState): Advice {
  const operands = [saga, id];
  const retry = { verb: "retry", operands };
  if (state.halt?.cause === "definition") {
    const flags = ["--from", String(version), "--to", "<version>", "--reason", "<why>"];
    return {
      text: `load version ${version} of ${saga}, with its steps as they were: the saga then goes on by itself`,
      otherwise: { text: "to move it to a version that is loaded", command: { verb: "migrate", operands, flags } },
    };
  }
  if (isLost(state)) {
    const command = { verb: "abandon", operands, flags: ["--reason", "<why>"] };
    const byHand = { text: "finish or undo by hand what its participants have done, then", command };
    if (isStandIn(state)) return byHand;
    const text = "if all that its participants have done lies ahead of it anyway, send any lost signal again, then";
    return { ...byHand, otherwise: { text, command: retry } };
  }
  if (state.halt?.code === "tooLarge") {
    const undo = state.committed ? undefined : { text: "to undo it", command: { verb: "cancel", operands } };
    return { text: "to let the saga grow by as much again", command: retry, otherwise: undo };
  }
  if (state.halt) return { text: "mend the saga's code and deploy it, then", command: retry };
  const absent = listeners.filter(({ listening }) => listening === "no").map(({ command }) => participantOf(command));
  const start = absent.length > 0 ? `start the ${[...new Set(absent)].join(" and the ")} participant` : undefined;
  const task = presentTask(state);
  const [stuck] = stuckSteps;
  if (stuck) {
    const back = lastError?.code === "unheard" && listeners.every((l) => l.listening === "yes");
    const mayFail = stuck.pivot || stuck.fallsBack;
    // Without the step, a line that is pasted twice would give its verdict to whichever step has got stuck since.
    const op = state.failure ? ["--undo"] : [];
    const flags = ["--step", stuck.step, ...op, "--verdict", mayFail ? "done|failed" : "done", "--reason", "<why>"];
    const resolve = { verb: "resolve", operands, flags };
    if (stuck.op === "run" && state.tasks.some((each) => each.step === stuck.step && each.stuck?.code === "fenced")) {
      const why = `the participant has fenced ${stuck.step} for good, so a retry cannot help`;
      return state.committed
        ? { text: `${why}. Do it by hand, then`, command: resolve }
        : { text: `${why}. To undo the saga`, command: { verb: "cancel", operands } };
    }
    if (state.tasks.some((each) => each.step === stuck.step && each.stuck?.code === "keyExpired")) {
      const byHand = mayFail ? "find out there whether it took effect" : "look there, finish it by hand if need be";
      const hook = stuck.op === "undo" ? "the hook that the last error names" : "a reconcile hook";
      return {
        text: `the provider may have forgotten the key, so it is not called again: ${byHand}, then`,
        command: resolve,
        otherwise: { text: `deploy ${hook}, then`, command: retry },
      };
    }
    const text = mayFail ? "if you have found out whether it took effect" : "if you have done it by hand";
    return {
      text: back ? "the participant is back, so" : `${start ?? "mend the cause of the last error"}, then`,
      command: retry,
      otherwise: { text, command: resolve },
    };
  }
  if (start) return { text: `${start}: the command is sent again by itself` };
  if (lastError) return { text: "mend the cause of the last error: the command is sent again by itself" };
  const wait = state.tasks.find(({ kind, phase }) => kind === "wait" && phase === "running");
  if (wait) {
    return { text: "nothing, or to send its signal", command: { verb: "signal", operands: [...operands, wait.step] } };
  }
  return { text: task?.deferred ? "nothing: the participant finishes the command later" : "nothing: it is under way" };
}
