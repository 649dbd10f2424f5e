export {
  type Case,
  type Check,
  type CheckSpec,
  defineCheck,
  type Entrant,
  type Outcome,
  type PendingCommand,
  type ScheduledCase,
  type World,
} from "./check.js";
export { CheckFailed, explore, faultScenario } from "./explore.js";
export type { HistorySource } from "./history.js";
export type { FaultSchedule as Schedule, Report, Violation } from "./report.js";
export { type Played, type RestartOptions, type Scenario, type ScenarioOptions, scenario } from "./scenario.js";
export type { ExploreOptions, Progress } from "./search.js";
export type { TimeOptions } from "./simulated-saga.js";
