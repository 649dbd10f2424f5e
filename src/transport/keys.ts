// Encryption of what Skald stores. docs/internals/storage.md gives the layout of a ciphertext.
import {
  type CipherGCM,
  createCipheriv,
  createDecipheriv,
  createSecretKey,
  hkdfSync,
  type KeyObject,
  randomBytes,
} from "node:crypto";
import { shareAcrossCopies } from "../core/copies.js";
import { StorageFault } from "./storage-fault.js";

export const keyBytes = 32;

/** Neither MessagePack nor UTF-8 has this byte, so nothing that was stored in the clear begins with it. */
const mark = 0xc1;
const cipherFormat = 1;
const [idAt, saltAt, nonceAt, bodyAt] = [2, 6, 18, 30];
const tagBytes = 16;
/** What encryption adds to a message. */
const cipherOverheadBytes = bodyAt + tagBytes;

/** Neither JSON nor a `typed:` column begins like this. The key's id follows, so that SQL can count rows by key. */
export const encryptedTextPrefix = "encrypted:";
export const keyIdLength = 2 * (saltAt - idAt);

/**
 * GCM is safe for 2^32 random nonces under one key, which a busy namespace passes. So a key only derives subkeys, each
 * from a random salt, and a subkey is dropped long before that.
 */
const usesPerSubkey = 2 ** 24;
/** Making a cipher is a large part of what a short message costs, and is a little quicker in a row than between other work. */
const ciphersAtOnce = 64;
const maxKeptSubkeys = 4096;

/** Like a format of a later release, it is neither damage nor a verdict: the same work succeeds once the key is there. */
export class MissingKey extends StorageFault {
  static {
    shareAcrossCopies(MissingKey, "MissingKey");
  }
}

/** A ciphertext that was changed, or moved from the place for which it was made. */
export class AlteredCiphertext extends Error {
  override readonly name = "AlteredCiphertext";

  constructor(place: string) {
    super(`what is stored as ${place} is not what was encrypted for that place`);
  }
}

/** Gives nothing for a ciphertext that was altered, which counts as damage. A missing key still throws. */
export function unlessAltered<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof AlteredCiphertext) return undefined;
    throw error;
  }
}

/** The id of the key that stored bytes or a column need, or nothing if they are in the clear. */
export function keyIdOf(stored: Uint8Array | string): string | undefined {
  if (typeof stored !== "string") {
    const encrypted = stored[0] === mark && stored[1] === cipherFormat && stored.length >= cipherOverheadBytes;
    return encrypted ? Buffer.from(stored.subarray(idAt, saltAt)).toString("hex") : undefined;
  }
  const from = encryptedTextPrefix.length;
  return stored.startsWith(encryptedTextPrefix) ? stored.slice(from, from + keyIdLength) : undefined;
}

/** How many stored values need each key, by its id. Those in the clear count under "". */
export type KeyCounts = Record<string, number>;

export function countKey(counts: KeyCounts, id: string, uses = 1): void {
  counts[id] = (counts[id] ?? 0) + uses;
}

function derive(key: Uint8Array, salt: Uint8Array, purpose: string, length: number): Buffer {
  return Buffer.from(hkdfSync("sha256", key, salt, `skald ${purpose}`, length));
}

/** A cipher that has its own nonce, for one message. */
interface Prepared {
  /** All of a ciphertext before its nonce. */
  readonly head: Buffer;
  readonly nonce: Buffer;
  readonly cipher: CipherGCM;
}

/**
 * A process's keys. The first encrypts, and all decrypt. With none, both directions pass clear data through. A `place`
 * says where the data is stored, such as "archive": it opens under no other, and errors name it.
 */
export class Keys {
  static readonly none = new Keys([]);

  /** Each key's id, which is derived from it and is no secret. */
  readonly ids: readonly string[];
  /** The id of the key that encrypts, if one does. */
  readonly current: string | undefined;
  /** Whether it has keys, or was told in so many words to write in the clear. */
  readonly given: boolean;
  readonly #keys: ReadonlyMap<string, Uint8Array>;
  readonly #subkeys = new Map<string, KeyObject>();
  #writing: { readonly head: Buffer; readonly subkey: KeyObject; uses: number } | undefined;
  readonly #prepared: Prepared[] = [];

  constructor(keys: readonly Uint8Array[], optedOut = false) {
    const idOf = (key: Uint8Array): string => derive(key, Buffer.alloc(0), "key id", saltAt - idAt).toString("hex");
    this.#keys = new Map(keys.map((key) => [idOf(key), key]));
    this.ids = [...this.#keys.keys()];
    this.current = optedOut ? undefined : this.ids[0];
    this.given = optedOut || keys.length > 0;
  }

  /** Says that something needs a key which is not among these, and what to do. */
  lack(what: string, keyId: string): string {
    const has = this.ids.length > 0 ? `only ${this.ids.join(", ")}` : "no keys";
    return `${what} is encrypted with key ${keyId}, and this process has ${has}: add that key to SKALD_KEYS`;
  }

  /** Takes MessagePack or JSON. */
  encrypt(clear: Uint8Array, place: string): Uint8Array {
    return this.current === undefined ? clear : this.#encrypt(clear, place, this.current);
  }

  /** Throws `MissingKey` or `AlteredCiphertext`. */
  decrypt(stored: Uint8Array, place: string): Uint8Array {
    return stored[0] === mark ? this.#decrypt(stored, place) : stored;
  }

  /** For a text column, or a field of a JSON message. */
  encryptText(clear: string, place: string): string {
    const { current } = this;
    if (current === undefined) return clear;
    return `${encryptedTextPrefix}${current}:${this.#encrypt(clear, place, current).toString("base64")}`;
  }

  decryptText(stored: string, place: string): string {
    if (!stored.startsWith(encryptedTextPrefix)) return stored;
    const bytes = Buffer.from(stored.slice(encryptedTextPrefix.length + keyIdLength + 1), "base64");
    return this.#decrypt(bytes, place).toString();
  }

  #encrypt(clear: Uint8Array | string, place: string, keyId: string): Buffer {
    if (this.#prepared.length === 0) this.#prepare(place, keyId);
    const { head, nonce, cipher } = this.#prepared.pop() as Prepared;
    cipher.setAAD(Buffer.from(place));
    return Buffer.concat([head, nonce, cipher.update(clear), cipher.final(), cipher.getAuthTag()]);
  }

  #prepare(place: string, keyId: string): void {
    if (!this.#writing || this.#writing.uses >= usesPerSubkey) {
      const head = Buffer.concat([
        Buffer.of(mark, cipherFormat),
        Buffer.from(keyId, "hex"),
        randomBytes(nonceAt - saltAt),
      ]);
      this.#writing = { head, subkey: this.#subkey(head, place), uses: 0 };
    }
    const { head, subkey } = this.#writing;
    const nonceBytes = bodyAt - nonceAt;
    const nonces = randomBytes(ciphersAtOnce * nonceBytes);
    this.#writing.uses += ciphersAtOnce;
    for (let at = 0; at < nonces.length; at += nonceBytes) {
      const nonce = nonces.subarray(at, at + nonceBytes);
      this.#prepared.push({ head, nonce, cipher: createCipheriv("aes-256-gcm", subkey, nonce) });
    }
  }

  #decrypt(stored: Uint8Array, place: string): Buffer {
    if (stored.length < cipherOverheadBytes || stored[1] !== cipherFormat) throw new AlteredCiphertext(place);
    const subkey = this.#subkey(Buffer.from(stored.subarray(0, nonceAt)), place);
    const decipher = createDecipheriv("aes-256-gcm", subkey, stored.subarray(nonceAt, bodyAt));
    decipher.setAAD(Buffer.from(place)).setAuthTag(stored.subarray(-tagBytes));
    const clear = decipher.update(stored.subarray(bodyAt, -tagBytes));
    try {
      decipher.final();
    } catch {
      throw new AlteredCiphertext(place);
    }
    return clear;
  }

  /** `head` is all of a ciphertext before its nonce. As the salt, it is authenticated too. */
  #subkey(head: Buffer, place: string): KeyObject {
    const name = head.toString("latin1");
    let subkey = this.#subkeys.get(name);
    if (subkey) return subkey;
    const keyId = head.toString("hex", idAt, saltAt);
    const key = this.#keys.get(keyId);
    if (!key) throw new MissingKey(this.lack(place, keyId));
    subkey = createSecretKey(derive(key, head, "subkey", keyBytes));
    if (this.#subkeys.size >= maxKeptSubkeys) this.#subkeys.clear();
    this.#subkeys.set(name, subkey);
    return subkey;
  }
}
