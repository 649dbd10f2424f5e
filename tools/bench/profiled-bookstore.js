// The bookstore as an application for `skald serve`, which the benchmark can ask for a profile.
import bookstore from "../../dist/bookstore/index.js";
import { offer } from "./support/control.js";
import { profiling } from "./support/profiler.js";

export default async function app(context) {
  (await offer(profiling())).unref();
  return bookstore(context);
}
