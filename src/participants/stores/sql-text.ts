export type Dialect = "postgres" | "sqlite";

const word = String.raw`[\w$\u0080-\uffff]`;
const quoted = `'[^']*'?|"[^"]*"?`;
/** A token is the start of a comment, something quoted, a word, or any other character. */
const tokenPatterns: Record<Dialect, string> = {
  postgres: String.raw`--[^\n\r]*|/\*|[eE]'(?:[^'\\]+|\\.|'')*'?|${quoted}|(\$(?![\d$])[\w\u0080-\uffff]*\$|\$\$).*?(?:\1|$)|${word}+|\S`,
  sqlite: String.raw`--[^\n]*|/\*|${quoted}|\x60[^\x60]*\x60?|\[[^\]]*\]?|${word}+|\S`,
};

/** Without comments, and with quoted text in one piece. */
export function* tokensOf(sql: string, dialect: Dialect): Generator<string> {
  const pattern = new RegExp(tokenPatterns[dialect], "gs");
  for (let found = pattern.exec(sql); found; found = pattern.exec(sql)) {
    const [token] = found;
    if (token === "/*") pattern.lastIndex = endOfComment(sql, pattern.lastIndex, dialect);
    else if (!token.startsWith("--") && token !== "\ufeff") yield token;
  }
}

/** Only PostgreSQL's comments nest. */
function endOfComment(sql: string, from: number, dialect: Dialect): number {
  const marks = dialect === "postgres" ? /\/\*|\*\//g : /\*\//g;
  marks.lastIndex = from;
  for (let depth = 1; depth > 0; ) {
    const mark = marks.exec(sql);
    if (!mark) return sql.length;
    depth += mark[0] === "/*" ? 1 : -1;
  }
  return marks.lastIndex;
}

/** The first words of each statement, in capitals. The statements in a trigger's or a function's body are left out. */
function* openingsOf(sql: string, dialect: Dialect): Generator<string> {
  let words: string[] = [];
  let previous = "";
  let inBody = false;
  for (const token of tokensOf(`${sql}\n;`, dialect)) {
    const upper = token.toUpperCase();
    if (inBody) inBody = upper !== "END" || (previous !== ";" && previous !== "ATOMIC");
    else if (upper === ";") {
      yield words.join(" ");
      words = [];
    } else {
      if (words.length < 5) words.push(upper);
      inBody =
        dialect === "postgres"
          ? words[0] === "CREATE" && previous === "BEGIN" && upper === "ATOMIC"
          : upper === "BEGIN" && /^CREATE (TEMP\w* )?TRIGGER/.test(words.join(" "));
    }
    previous = upper;
  }
  yield words.join(" ");
}

/** Most statements have none of these words, and are not read further. */
const suspect = /\b(BEGIN|START|COMMIT|END|ABORT|ROLLBACK|PREPARE|RELEASE|SAVEPOINT)\b/i;
const transactionControl = /^(BEGIN|START TRANSACTION|COMMIT|END|ABORT|PREPARE TRANSACTION|ROLLBACK(?!( \w+)? TO\b))\b/;
const ownSavepoint = /^(SAVEPOINT|RELEASE|ROLLBACK) .*\bSKALD_/;

/** PostgreSQL only warns of a second BEGIN, so a helper's own BEGIN and COMMIT would part the writes from their row. */
export function refuseTransactionControl(sql: string, dialect: Dialect): void {
  if (!suspect.test(sql)) return;
  for (const opening of openingsOf(sql, dialect)) {
    if (ownSavepoint.test(opening)) throw new Error("savepoints whose names begin with skald_ are Skald's own");
    if (transactionControl.test(opening)) {
      throw new Error(
        "tx is a transaction already: a handler must not BEGIN, COMMIT or ROLLBACK, but may use savepoints",
      );
    }
  }
}

const savepointStatement = /^(SAVEPOINT|RELEASE|ROLLBACK)\b.*? (?:["'`[](.*)["'`\]]|(\S+))$/;

/** Names are in capitals, and without their quotes. */
export function savepointStatementsIn(sql: string, dialect: Dialect): { verb: string; name: string }[] {
  if (!suspect.test(sql)) return [];
  return [...openingsOf(sql, dialect)].flatMap((opening) => {
    const [, verb, inQuotes, bare] = savepointStatement.exec(opening) ?? [];
    return verb ? [{ verb, name: (inQuotes ?? bare) as string }] : [];
  });
}
