const slotBytes = 8;
const objectBytes = 56;

/**
 * About what a decoded value takes in memory, which can be sixty times its MessagePack, and is never much less.
 * An absent property counts for nothing, so that an event weighs the same before and after its journal.
 */
export function sizeOf(value: unknown): number {
  if (typeof value === "string") return 2 * slotBytes + (value.length > 64 ? Buffer.byteLength(value) : value.length);
  if (typeof value === "bigint") return objectBytes + (value.toString(16).length >> 1);
  if (typeof value !== "object" || value === null) return slotBytes;
  let bytes = objectBytes;
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) bytes += sizeOf(value[index]);
  } else if (ArrayBuffer.isView(value)) {
    bytes += objectBytes + value.byteLength;
  } else {
    for (const key in value) {
      const inner = (value as Record<string, unknown>)[key];
      if (inner !== undefined) bytes += key.length + sizeOf(inner);
    }
  }
  return bytes;
}
