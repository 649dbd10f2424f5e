// msgpackr writes a bigint that fits as an int64, which is also how other languages write a plain number.
// So that 5n and 5 stay apart, every bigint is written as the extension that msgpackr has for larger ones.
import { addExtension } from "msgpackr";
import { bigintBytes, isMap } from "../core/payload.js";

class Extended {
  readonly value: bigint;

  constructor(value: bigint) {
    this.value = value;
  }
}

// Big-endian two's complement. Extensions are global in msgpackr, so this reads exactly what its own does.
addExtension({
  Class: Extended,
  type: 0x42,
  pack({ value }: Extended) {
    const bytes = bigintBytes(value);
    const hex = BigInt.asUintN(8 * bytes, value).toString(16);
    return Buffer.from(hex.padStart(2 * bytes, "0"), "hex");
  },
  unpack: (data) => BigInt.asIntN(8 * data.length, BigInt(`0x${Buffer.from(data).toString("hex")}`)),
});

/** Every message and every decision passes through this, so it does not use the general `holds`, which is slower. */
function hasBigint(value: unknown): boolean {
  if (typeof value !== "object") return typeof value === "bigint";
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) if (hasBigint(value[index])) return true;
  } else if (!ArrayBuffer.isView(value)) {
    for (const key in value) if (hasBigint(value[key as never])) return true;
  }
  return false;
}

/** The value itself, or if it holds bigints a copy in which they are marked for the extension. */
export function extendBigints(value: unknown): unknown {
  return hasBigint(value) ? extend(value) : value;
}

function extend(value: unknown): unknown {
  if (typeof value === "bigint") return new Extended(value);
  if (Array.isArray(value)) return value.map(extend);
  if (!isMap(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, extend(part)]));
}
