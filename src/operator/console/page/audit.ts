// The page of the audit and of held partitions.
import type { Finding } from "../../audit/findings.js";
import type { Answers } from "../api.js";
import { sagaLink } from "./address.js";
import { button, engineButton } from "./buttons.js";
import { get, messageOf, post } from "./calls.js";
import { redraw, watch } from "./data.js";
import { ask, type Form, reasonField } from "./dialog.js";
import { badge, type Content, empty, h, notice, section } from "./dom.js";
import { shown } from "./feed.js";
import { clock, counted, number } from "./format.js";
import { type Table, table } from "./table.js";

/** An audit reads every journal and every row, so it runs only when it is asked for. */
let audit: { readonly running?: boolean; readonly report?: Answers["GET audit"]; readonly error?: string } = {};

const findingTable: Table<Finding> = {
  name: "findings",
  key: ({ kind, saga, id, message }) => `${kind} ${saga}/${id} ${message}`,
  columns: [
    { title: "Finding", kind: "status", cell: ({ kind }) => badge(kind, "bad") },
    {
      title: "Saga",
      kind: "id",
      cell: ({ saga, id }) => [h("div", h("a", { href: sagaLink(saga, id), title: id }, id)), h("div.muted", saga)],
    },
    { title: "What each side says", kind: "message", cell: ({ message }) => message },
    { title: "What to do", kind: "message", cell: ({ advice }) => advice },
  ],
};

export function auditPage(): Content {
  const held = watch("held");
  const { running, report, error } = audit;
  const none =
    watch("health").value?.engines.length === 0
      ? "Only an engine can tell, and none answers."
      : "No partition is held.";
  return [
    section(
      "Held partitions",
      h("span.end", !!held.value?.length && engineButton("Release…", chooseRelease, "primary")),
      shown(held, (all) =>
        all.length > 0
          ? all.map(({ partition, message }) => notice("bad", h("b", `Partition ${partition}: `), message))
          : empty(none),
      ),
    ),
    section(
      "Audit",
      h("span.end", button("Run the audit", runAudit)),
      h("div", { role: "status" }, error && notice("bad", error), report && verdict(report)),
      report
        ? report.findings.length > 0 && table(findingTable, report.findings)
        : empty(
            running ? "Comparing…" : "It compares every journal with the participants' own rows, and changes nothing.",
          ),
    ),
  ];
}

async function runAudit(): Promise<void> {
  if (audit.running) return;
  audit = { running: true };
  redraw();
  audit = await get("audit").then(
    (report) => ({ report }),
    (error) => ({ error: messageOf(error) }),
  );
  redraw();
}

function verdict({
  at,
  clean,
  sagas,
  rows,
  total,
  findings,
  checked,
  notChecked,
  losses,
  held,
}: Answers["GET audit"]): Content {
  const none = notChecked.length > 0 ? "no finding in what could be checked" : "no finding";
  const part = findings.length < total ? `, of which ${number(findings.length)} are shown: skald audit lists more` : "";
  const compared = `${counted(sagas, "saga")} and ${counted(rows, "row")} of ${checked.join(", ") || "no participant"}`;
  return [
    notice(
      clean ? "good" : total > 0 ? "bad" : "warn",
      "At ",
      clock(at),
      ` it compared ${compared}: ${total > 0 ? counted(total, "finding") + part : none}.`,
    ),
    losses.map((loss) => !held.some(({ message }) => message === loss) && notice("bad", loss)),
    notChecked.map(({ participant, reason }) => notice("warn", `Not checked: ${participant}, since ${reason}`)),
  ];
}

function chooseRelease(): void {
  ask("Release the held partitions?", () => ({
    submit: "Preview",
    body: ({ without = "" }) => [
      h("p.muted", "First an audit finds the sagas that these partitions have forgotten. That changes nothing."),
      h(
        "label",
        "Participants to go without, if some cannot be started",
        h("input", { name: "without", value: without }),
      ),
    ],
    async send({ without }) {
      const preview = await post("release-plan", { without });
      ask(`Release ${counted(preview.partitions.length, "partition")}?`, () => releaseForm(preview));
      return undefined;
    },
  }));
}

function releaseForm({ plan, partitions, notChecked, otherFindings }: Answers["POST release-plan"]): Form {
  return {
    submit: `Release ${counted(partitions.length, "partition")}`,
    body: (values) => [
      h("p.muted", "The sagas that they forgot become stuck and keep their ids. All others go on."),
      partitions.map(({ partition, count, forgotten }) => [
        h("p", h("b", `Partition ${partition}`), ` forgot all or part of ${counted(count, "saga")}.`),
        forgotten.map(({ saga, id, message }) => h("p.muted", `${saga}/${id}: ${message}`)),
      ]),
      notChecked.map(({ participant }) =>
        notice("warn", `Going without ${participant}: a saga that only it remembers can run again.`),
      ),
      otherFindings > 0 && h("p", `Left alone: ${counted(otherFindings, "other finding")} of the audit.`),
      reasonField(values, true),
    ],
    async send({ reason }) {
      const released = await post("release", { plan, reason });
      const stuck = released.reduce((sum, each) => sum + each.stuck, 0);
      audit = {};
      return {
        tone: "good",
        text: `${counted(released.length, "partition")} released, and ${counted(stuck, "saga")} stuck.`,
      };
    },
  };
}
