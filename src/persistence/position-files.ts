// An engine's own record of how far its logs have come. It outlives the process, and a restore of the broker leaves it alone.
import { closeSync, mkdirSync, openSync, readdirSync, readFileSync, rmSync, writeSync } from "node:fs";
import { join, resolve } from "node:path";
import { messageOf } from "../core/errors.js";
import type { LogPosition } from "../core/protocol.js";
import type { Bus } from "../transport/bus.js";
import { readPosition } from "../transport/wire.js";
import type { PartitionStore } from "./partition-store.js";
import { fieldsOf } from "./stored-message.js";

const positionFileFormat = 1;
/** For each partition. A folder may serve several brokers, and each run of a test may leave the files of one more. */
const maxForeignFiles = 16;

interface PositionFile {
  readonly path: string;
  readonly servers: string;
  readonly position: LogPosition;
}

/** Each ownership has a file of its own, so that engines can share the folder and a fenced one overwrites nothing. */
export class PositionFiles {
  readonly #bus: Bus;
  readonly #namespaceId: string;
  readonly #folder: string;
  #warned = false;

  constructor(bus: Bus, namespaceId: string, dataDir: string) {
    this.#bus = bus;
    this.#namespaceId = namespaceId;
    this.#folder = resolve(dataDir, "positions", bus.subjects.namespace);
  }

  read(partition?: number): LogPosition[] {
    return this.#list(partition).flatMap((file) => (this.#isOwn(file) ? file.position : []));
  }

  /**
   * Keeps this log's position after each decision, before anyone is told of it. The write is not synced: that would double
   * a step's wait for the disk, and after a power cut the participants' watermarks are at most a second behind.
   */
  follow(store: PartitionStore): void {
    const { log } = store;
    let file: number | undefined;
    log.signal.addEventListener("abort", () => file === undefined || closeSync(file));
    log.onNews = (position) => {
      const isFirst = file === undefined;
      try {
        file ??= this.#create(position);
        // A sequence only gains digits, so each text covers the one before it.
        writeSync(file, JSON.stringify({ format: positionFileFormat, servers: this.#bus.servers, position }), 0);
        if (isFirst) this.#removeEarlier(store, position);
      } catch (error) {
        this.#warn(error);
      }
    };
  }

  #create({ partition, epoch }: LogPosition): number {
    mkdirSync(this.#folder, { recursive: true });
    return openSync(join(this.#folder, `${partition}-${epoch}`), "w");
  }

  /** A copy of the namespace on other servers, such as a test's or a staging system's, has lost nothing. */
  #isOwn({ servers, position }: PositionFile): boolean {
    const hosts = this.#bus.servers.split(",");
    return position.namespaceId === this.#namespaceId && servers.split(",").some((host) => hosts.includes(host));
  }

  #removeEarlier(store: PartitionStore, { partition, epoch }: LogPosition): void {
    const earlier = this.#list(partition).filter(({ position }) => position.epoch < epoch);
    const covered = earlier.filter((file) => this.#isOwn(file) && store.contains([file.position]));
    const foreign = earlier.filter((file) => !this.#isOwn(file)).sort((a, b) => b.position.epoch - a.position.epoch);
    for (const { path } of [...covered, ...foreign.slice(maxForeignFiles)]) rmSync(path, { force: true });
  }

  #list(partition: number | undefined): PositionFile[] {
    return this.#names().flatMap((name) => {
      if (partition !== undefined && !name.startsWith(`${partition}-`)) return [];
      const path = join(this.#folder, name);
      try {
        // A power cut can leave a file empty.
        const fields = fieldsOf(readFileSync(path), positionFileFormat, path);
        return fields ? { path, servers: String(fields.servers), position: readPosition(fields.position) } : [];
      } catch (error) {
        return this.#unreadable(error);
      }
    });
  }

  #names(): string[] {
    try {
      return readdirSync(this.#folder);
    } catch (error) {
      return this.#unreadable(error);
    }
  }

  /** The folder is made with the first file, and another engine may remove a file that this one has listed. */
  #unreadable(error: unknown): [] {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") this.#warn(error);
    return [];
  }

  /** The engine is one witness of several, so it serves on without its files. */
  #warn(error: unknown): void {
    if (this.#warned) return;
    this.#warned = true;
    const fields = { folder: this.#folder, error: messageOf(error) };
    this.#bus.logger.warn(
      fields,
      "the engine cannot keep its logs' positions: give it a data folder that it can write",
    );
  }
}
