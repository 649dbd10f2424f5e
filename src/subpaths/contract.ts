// What two services have to agree on. Browsers load it too, so nothing that it reaches may need Node.
export { event } from "../choreography/declare-event.js";
export type { EventInfo, EventType } from "../choreography/event-type.js";
export { type Command, type Contract, contract } from "../core/contract.js";
export { type ErrorCode, SkaldError } from "../core/errors.js";
export type { Payload } from "../core/payload.js";
export type { Answer, Failure, Status } from "../core/protocol.js";
export type { Parsed, Schema, Sent } from "../core/schema.js";
