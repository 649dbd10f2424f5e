import type { Command } from "commander";
import { withLifetime } from "../lifetime.js";

export function registerDemo(program: Command): void {
  program
    .command("demo")
    .description("play one scenario of the bookstore on a fresh private stack, and check how it ends")
    .argument("[name]", "the scenario (default: describe them all)")
    .option("--list", "print the scenarios' names, one a line")
    .action(async (name: string | undefined, { list }: { list?: boolean }) => {
      const { listDemos, playDemo } = await import("../../bookstore/demos/play.js");
      if (list || name === undefined) console.log(listDemos(!list).join("\n"));
      else await withLifetime((lifetime) => playDemo(name, lifetime));
    });
}
