// What the page shows is all in its address, so that it can be bookmarked and the Back button works.

/** The fields after the `#` of the page's address, or those of a question. */
export type Fields = Readonly<Record<string, string | undefined>>;

export function queryOf(fields: Fields): string {
  return String(new URLSearchParams(Object.entries(fields).flatMap(([name, value]) => (value ? [[name, value]] : []))));
}

export const address = (): Fields => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (fields: Fields): string => `#${queryOf(fields)}`;

/** The present address, with these fields changed. */
export const linkWith = (changes: Fields): string => link({ ...address(), ...changes });

export const noPanel: Fields = { of: "", id: "", flow: "" };

export const sagaLink = (saga: string, id: string): string => linkWith({ ...noPanel, of: saga, id });

export const flowLink = (flow: string): string => linkWith({ ...noPanel, flow });

export function go(href: string): void {
  location.hash = href;
}
