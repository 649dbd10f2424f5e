// Hides the sensitive fields of one flow of events. A handler may copy a value from an event or a saga into any event.
import type { Envelope, EventLetter } from "../choreography/event-type.js";
import type { LetterAction } from "../choreography/streams/letter-actions.js";
import { hidden, learnEvent, Redactor } from "../core/redaction.js";
import { type FlowSagas, isCauseAmong } from "./flow-sagas.js";

type FlowEvent = Omit<Envelope, "format">;

interface Flow<Event extends FlowEvent> {
  readonly correlationId: string;
  readonly events: readonly Event[];
  readonly letters: readonly EventLetter[];
  readonly actions: readonly LetterAction[];
  readonly masked?: true;
}

/**
 * The marks are those of the flow's events and of all sagas, and the values also those of the sagas with the flow's id.
 * An event whose cause cannot be read may hold a saga's value under any name, so it is hidden whole.
 */
export async function maskFlow<Event extends FlowEvent>(sagas: FlowSagas, flow: Flow<Event>): Promise<Flow<Event>> {
  const { correlationId } = flow;
  const marks = await sagas.marks();
  const ofSagas = [...marks.values()].flat();
  const redactor = new Redactor([...new Set([...ofSagas, ...flow.events.flatMap(({ sensitive = [] }) => sensitive)])]);
  // The values of an erased saga cannot be learned.
  const journals = (ofSagas.length > 0 ? await sagas.journals() : []).filter(
    (events) => events.at(-1)?.type !== "erased",
  );
  for (const event of journals.flat()) learnEvent(redactor, event);

  const eventIds = new Set(flow.events.map(({ eventId }) => eventId));
  const isInDoubt = ({ causationId: cause, hops }: Event): boolean => {
    if (cause === undefined || eventIds.has(cause) || isCauseAmong(journals, cause)) return false;
    // With no hops its cause is a command, so there is a saga that the catalog has lost.
    return ofSagas.length > 0 || (marks.size === 0 && hops === 0);
  };
  const inDoubt = new Set(flow.events.filter(isInDoubt));
  for (const { data } of flow.events) redactor.learn(data);
  for (const { data } of inDoubt) redactor.learnAll(data);

  const events = flow.events.map((event) => ({
    ...event,
    data: inDoubt.has(event) ? hidden : redactor.payload(event.data),
  }));
  const maskLetter = (letter: EventLetter): EventLetter => ({ ...letter, message: redactor.text(letter.message) });
  const letters = flow.letters.map(maskLetter);
  const actions = flow.actions.map((action) => ({ ...action, letter: maskLetter(action.letter) }));
  return { correlationId, events, letters, actions, ...((redactor.hasHidden || inDoubt.size > 0) && { masked: true }) };
}
