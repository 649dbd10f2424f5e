export * from "../participants/stores/drizzle.js";
