import { implement, type Participant, type SagaDefinition, type Store } from "../../index.js";
import { notification } from "../contracts.js";
import type { DatabaseSpec } from "../databases.js";
import type { Mailer } from "../outside/mailer.js";
import type { Tx } from "../sql.js";

/** It holds only the barrier. */
export const notificationDatabase: DatabaseSpec = { name: "notification", format: 1, create: async () => {} };

/** This mailer never forgets a key. */
const keyLifetime = "100y";

export function notificationOf(
  store: Store<Tx>,
  mailer: Mailer,
  checkouts: readonly SagaDefinition<{ email?: string }>[],
): Participant {
  const service = implement(notification, store, {
    confirm: {
      outside: true,
      keyLifetime,
      async run({ input, key }) {
        await mailer.send(key, "confirmation", input.orderId, input.email);
        return {};
      },
    },
  });
  // The flow does not depend on this mail, so it hangs on the saga's end and is no step.
  for (const checkout of checkouts) {
    service.onEnded(checkout, {
      outside: true,
      keyLifetime,
      from: "oldest",
      status: "compensated",
      async run({ answer, input, key }) {
        // A checkout that failed at its first step took no order, and its id may be that of another.
        if (answer.failure?.step !== "order") await mailer.send(key, "cancellation", answer.id, input.email);
      },
    });
  }
  return service;
}
