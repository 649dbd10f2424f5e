import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** One process's way to the brokers: a loopback proxy for each, which can be cut, silenced and slowed. */
export class Link {
  #servers = [];
  #sockets = new Set();
  #refusing = false;
  #mute = false;
  #delayMs = 0;
  /** While set, bytes wait for it. */
  #silence;
  #endSilence;

  constructor(name) {
    this.name = `${name}'s link`;
  }

  static async open(name, ports) {
    const link = new Link(name);
    for (const port of ports) {
      const server = createServer({ noDelay: true }, (socket) => link.#accept(socket, port)).listen(0, "127.0.0.1");
      link.#servers.push(server);
      await once(server, "listening");
    }
    return link;
  }

  get url() {
    return this.#servers.map((server) => `nats://127.0.0.1:${server.address().port}`).join(",");
  }

  /** Drops every connection with the bytes on their way, and refuses new ones. */
  cut() {
    this.#refusing = true;
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Holds all bytes back, and tells neither end. */
  silence() {
    this.#silence ??= new Promise((resolve) => {
      this.#endSilence = resolve;
    });
  }

  /** Takes connections for good, and passes nothing on. */
  mute() {
    this.#mute = true;
  }

  delay(delayMs) {
    this.#delayMs = delayMs;
  }

  mend() {
    this.#refusing = false;
    this.#delayMs = 0;
    this.#silence = undefined;
    this.#endSilence?.();
  }

  close() {
    this.cut();
    for (const server of this.#servers) server.close();
  }

  #accept(near, port) {
    if (this.#refusing) return near.destroy();
    if (this.#mute) return this.#forward(near, { destroySoon() {} });
    const far = connect({ host: "127.0.0.1", port, noDelay: true });
    this.#forward(near, far);
    this.#forward(far, near);
  }

  /** Held bytes arrive in order, even after their sender has given up and gone: the late write that must do no harm. */
  #forward(from, to) {
    let last;
    let held = 0;
    const pass = (action) => {
      if (held === 0 && this.#delayMs === 0 && !this.#silence) return action();
      held++;
      last = Promise.all([last, this.#silence, sleep(this.#delayMs)]).then(() => {
        held--;
        action();
      });
    };
    this.#sockets.add(from);
    from.on("error", () => {});
    from.on("data", (bytes) => pass(() => to.writable && to.write(bytes)));
    from.on("close", () => {
      this.#sockets.delete(from);
      pass(() => to.destroySoon());
    });
  }
}
