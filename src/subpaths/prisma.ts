export * from "../participants/stores/prisma.js";
