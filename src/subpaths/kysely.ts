export * from "../participants/stores/kysely.js";
