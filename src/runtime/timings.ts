/**
 * How long a process waits for other processes, and how often it does its upkeep. None of these is a user's setting.
 * They are one value, which the bus carries, so that a test can shorten what it would otherwise wait out.
 */
export const defaultTimings = {
  heartbeatEveryMs: 500,
  /** An engine that has been silent for this long is taken for dead. */
  deadAfterMs: 2500,
  /** How long a new engine listens for others before it takes any partition. */
  listenForPeersMs: 200,
  /** How long a partition's previous owner may take to let go before it is fenced. */
  handoverWaitMs: 2000,
  /** An engine that cannot write for this long gives its partitions up. Longer than the election of a stream's leader. */
  unfitAfterMs: 15_000,
  unfitForMs: 10_000,

  /** How long a request waits for its partition to get an owner: enough for a dead engine to be missed. */
  holdRequestMs: 4000,
  forwardTimeoutMs: 5000,
  /** A forwarded wait is asked in slices, because an owner that dies takes the waits that it holds with it. */
  waitSliceMs: 3000,

  /** A write that has failed for less than this is probably waiting for a new stream leader, and will go through. */
  logPatienceMs: 2000,
  /** A leader that was just deposed can show an old head. This much time is allowed for the election of one that does not. */
  logBehindMs: 20_000,
  /** How often an owner trims its log and its archive. */
  maintainEveryMs: 3000,
  /** How often an owner checks that the stream has all of its dead letters, and deletes those that have expired. */
  reviewLettersEveryMs: 30_000,
  /** How often an archive that denies deletes has its amendments compared with their spares. */
  matchOverlaysEveryMs: 30_000,
  /** How often an owner with sagas notes in its log that it still serves. An outage is measured from the last note. */
  markServedEveryMs: 5000,
  /** How soon an owner notes in another stream how far its log has come. */
  recordHeadEveryMs: 250,
  /** A server that is catching up with its cluster can deny a stream for a moment. One missing for this long is gone. */
  streamGoneAfterMs: 5000,
  /** How long a stream is given to elect another leader. */
  stepDownMs: 500,
  /** How long a stream's leader is believed, once it has been compared with its followers. */
  trustLeaderMs: 60_000,
  /** A release fails once one of its writes has failed for this long. Longer than a few elections of a stream's leader. */
  releasePatienceMs: 45_000,
  /** The first pause before a held partition is looked at again. It doubles four times. */
  reopenAfterMs: 4000,
  /** How long a new owner waits for the participants to say how far they have seen its log reach. */
  hearWitnessesMs: 250,
  askWitnessesEveryMs: 10_000,
  /** They are asked this often while a log has new decisions, or a saga waits to hear from one of them. */
  tellWitnessesEveryMs: 1000,

  /** A saga's actor is stopped when it has had no message between two sweeps. */
  idleSweepEveryMs: 5000,
  /** How long an asynchronous schema may hold up a saga's mailbox. */
  schemaTimeoutMs: 10_000,
  /** How long one step's code, or a schema, may run. Well under `deadAfterMs`, since no heartbeat leaves meanwhile. */
  sagaCodeMs: 1000,
  /** How long a new owner notes in its log which of the sagas that it took over have code running. */
  probationMs: 30_000,

  /** How long a participant's new replica waits for those that are serving. */
  replicaAnswerMs: 2000,
  greetReplicasEveryMs: 5000,
  /** How often a participant checks the streams of events against its database. */
  verifyEventsEveryMs: 3000,
  /** How long a participant that is stopping waits for its last such checks. */
  finishVerifyingMs: 5000,

  /** How long a survey waits for its first answer. */
  surveyFirstAnswerMs: 3000,
  /** Longer than the others take to miss a dead engine. */
  surveyEnginesMs: 3000,
  /** Nobody knows how many participants there are, so their survey lasts its whole time. */
  surveyParticipantsMs: 600,
  /** How long an audit waits for a page of rows, which queues behind the participant's commands. */
  rowsAnswerMs: 30_000,
};

export type Timings = Readonly<typeof defaultTimings>;
