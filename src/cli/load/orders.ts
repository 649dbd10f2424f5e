import type { Input } from "./inputs.js";

/** More copies than a run can sell. A new bookstore would be sold out after eight orders. */
export const ampleStock = { Dune: 1e12, Middlemarch: 1e12 } as const;

const dune = { books: [{ title: "Dune", quantity: 1 }] };
const both = { books: [...dune.books, { title: "Middlemarch", quantity: 1 }], email: "reader@example.com" };
const tooDear = { books: [{ title: "Middlemarch", quantity: 3 }] };

/** Orders for the bookstore's checkout. The provider declines every tenth, which undoes three steps. */
export const bookstoreOrders: readonly Input[] = Array.from({ length: 10 }, (_, index) => ({
  value: index === 9 ? tooDear : index % 3 === 0 ? both : dune,
  place: `the built-in order ${index + 1}`,
}));
