// jiti loads the modules, but its own compiler reads no tsconfig.json: it takes every decorator for an experimental
// one, fails on those of properties, and sets class fields in one way only. So SWC compiles the TypeScript first.
import { isBuiltin, SourceMap } from "node:module";
import { fileURLToPath } from "node:url";
import { stripVTControlCharacters } from "node:util";
import { type Output, transformSync } from "@swc/core";
import { createPathsMatcher, type TsConfigResult } from "get-tsconfig";
import { createJiti, type Jiti, type TransformOptions } from "jiti";
import { Projects } from "./projects.js";

/** As much of Babel's syntax tree, which jiti works on, as is needed here. */
interface SyntaxNode {
  readonly type: string;
  readonly name?: string;
  readonly source?: SyntaxNode | null;
  readonly expression?: SyntaxNode;
  readonly left?: SyntaxNode;
  readonly callee?: SyntaxNode;
  readonly arguments?: readonly SyntaxNode[];
  value?: unknown;
  loc?: { readonly start: Place; readonly end: Place } | null;
}

interface Place {
  readonly line: number;
  readonly column: number;
}

type Walk = (root: SyntaxNode, visit: (node: SyntaxNode) => void) => void;
type Edit = (node: SyntaxNode, walk: Walk) => void;

/** Every file that has been handed to the compiler, whether it compiled or not. */
export const compiledFiles = new Set<string>();

/** Imports a TypeScript or JavaScript module, with the meaning that tsc gives it. */
export function importSource(path: string): Promise<object> {
  const projects = new Projects(path);
  // Without a node_modules folder, its cache of compiled code would go to a folder that all users share.
  const plain = createJiti(path, { fsCache: false });

  const transform = (options: TransformOptions): { code: string } => {
    const { filename = path } = options;
    compiledFiles.add(filename);
    const project = projects.of(filename);
    if (project) compiledFiles.add(project.path);
    const compiled = options.ts ? compile(options.source, filename, project) : undefined;
    const edits = [project && resolveAliases(project, plain), compiled?.map && restoreLines(compiled.map)];
    const babel = { ...options.babel, comments: false, plugins: edits.filter((edit) => !!edit).map(asPlugin) };
    return { code: plain.transform({ ...options, source: compiled?.code ?? options.source, ts: false, babel }) };
  };
  // jiti's own aliases are left with the names that are computed at run time.
  return createJiti(path, { fsCache: false, tsconfigPaths: projects.nearest?.path ?? false, transform }).import(path);
}

function compile(source: string, filename: string, project: TsConfigResult | undefined): Output {
  // A module with no project, as in an image that holds the sources alone, gets the decorators that frameworks use.
  const options = project
    ? project.config.compilerOptions
    : { experimentalDecorators: true, emitDecoratorMetadata: true };
  const { experimentalDecorators = false, emitDecoratorMetadata = false, target = "esnext" } = options ?? {};
  try {
    return transformSync(source, {
      filename,
      swcrc: false,
      sourceMaps: true,
      inputSourceMap: false,
      jsc: {
        target: "es2022",
        parser: { syntax: "typescript", decorators: true },
        transform: {
          ...(experimentalDecorators
            ? { legacyDecorator: true, decoratorMetadata: emitDecoratorMetadata }
            : { decoratorVersion: "2023-11" }),
          useDefineForClassFields: options?.useDefineForClassFields ?? !/^es(\d|201\d|202[01])$/i.test(target),
          verbatimModuleSyntax: options?.verbatimModuleSyntax,
        },
      },
    });
  } catch (error) {
    // SWC draws the place over many lines, and adds its own stack.
    const report = stripVTControlCharacters(String(error));
    const [, problem, line] = /[x×] (.+)[\s\S]*?\[.*:(\d+):\d+\]/.exec(report) ?? [];
    throw new SyntaxError(problem ? `${problem} in ${filename}:${line}` : report);
  }
}

function resolveAliases(project: TsConfigResult, jiti: Jiti): Edit | undefined {
  const candidatesOf = createPathsMatcher(project);
  if (!candidatesOf) return undefined;
  return ({ source, callee, arguments: given }) => {
    const specifier = callee?.type === "Import" || callee?.name === "require" ? given?.[0] : source;
    if (specifier?.type !== "StringLiteral" || isBuiltin(String(specifier.value))) return;
    for (const candidate of candidatesOf(String(specifier.value))) {
      const url = jiti.esmResolve(candidate, { try: true });
      if (!url) continue;
      specifier.value = fileURLToPath(url);
      return;
    }
  };
}

/** jiti prints each node on the line that it came from. That must be the user's line, which stack traces then name. */
function restoreLines(sourceMap: string): Edit {
  const map = new SourceMap(JSON.parse(sourceMap));
  return (node, walk) => {
    // Standard decorators are moved to these two places, ahead of the methods, and would push those down.
    const moved = node.type === "StaticBlock" || /^_dec\d*$/.test(node.expression?.left?.name ?? "");
    if (moved) walk(node, (inner) => Object.assign(inner, { loc: null }));
    if (!node.loc) return;
    const line = node.loc.start.line - 1;
    const entry = map.findEntry(line, node.loc.start.column);
    const mapped = "originalLine" in entry && entry.generatedLine === line;
    const start = mapped && { line: entry.originalLine + 1, column: entry.originalColumn };
    node.loc = start ? { start, end: start } : null;
  };
}

function asPlugin(edit: Edit): unknown {
  return ({ types: { traverseFast } }: { types: { traverseFast: Walk } }) => ({
    pre: ({ ast }: { ast: SyntaxNode }) => traverseFast(ast, (node) => edit(node, traverseFast)),
  });
}
