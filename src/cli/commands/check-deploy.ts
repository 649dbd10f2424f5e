import type { Command } from "commander";
import { splitLabel } from "../../core/labels.js";
import type { DeployCheck } from "../../operator/check-deploy.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { createLogger } from "../logger.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";
import { dataDirOf } from "../service/options.js";

export function registerCheckDeploy(program: Command): void {
  withConnection(
    program
      .command("check-deploy")
      .description("for CI: fail if a module changes a deployed version, or drops one that is still in use")
      .argument("<module>", "the module that is to be deployed")
      .addOption(jsonOption()),
  ).action(compare);
}

async function compare(module: string, flags: ConnectionFlags & JsonFlag): Promise<void> {
  const { loadApp } = await import("../service/load-app.js");
  const { checkDeploy } = await import("../../operator/check-deploy.js");
  const logger = await createLogger("silent");
  const { sagas, close } = await loadApp(module, { dataDir: dataDirOf(module, {}), role: "engine", logger });
  await close();
  const check = await withBus(flags, (bus) => checkDeploy(bus, sagas));
  print(flags, check, checkText);
  if (check.problems.length > 0) process.exitCode = exitCodes.failed;
}

function checkText({ namespace, problems, added, retired }: DeployCheck): string {
  const versions = (labels: readonly string[]): string =>
    labels
      .map(splitLabel)
      .map(({ saga, version }) => `${saga} version ${version}`)
      .join(", ");
  const lines =
    problems.length > 0
      ? [
          `It is not safe to deploy this module to namespace ${namespace}:`,
          ...problems.map(({ message }) => `  ${message}`),
        ]
      : [
          `It is safe to deploy this module to namespace ${namespace}.`,
          ...(added.length > 0 ? [`It adds ${versions(added)}.`] : []),
          ...(retired.length > 0 ? [`It drops ${versions(retired)}, which no live saga has.`] : []),
        ];
  return lines.map(printable).join("\n");
}
