// How the log, the index and the archive's own pages name a page.

/** The sequence of a page's last part, or 0 for none, and the broker's time just before it was written. */
export type PageLink = readonly [seq: number, at: number];

/** What an archive has, whether or not it has lost pages. The links lead from the tips to every page of it. */
export interface Remains {
  /** The pages that no other links to, such as the last one before a loss, or one that a deposed owner wrote. */
  readonly tips: readonly PageLink[];
  /** The lost pages that an operator has chosen to go without. */
  readonly forgiven: readonly PageLink[];
}

/** What an audit read of a held partition. Its sagas are not among the forgotten, so the release must keep them all. */
export interface Audited extends Remains {
  readonly logChecksum: number;
}

/** Its `tips` are those that the last rebuild found, apart from `newest`. */
export interface ArchiveHead extends Pick<Remains, "forgiven">, Partial<Pick<Remains, "tips">> {
  /** The newest page whose sagas the log has forgotten. */
  readonly newest: PageLink;
  /** The sequence of the index at which it was last rebuilt. */
  readonly indexFrom: number;
}

/** What the archive must have, by the word of these heads. */
export function remainsIn(...heads: (ArchiveHead | undefined)[]): Remains {
  const tips = heads.flatMap((head) => (head ? [head.newest, ...(head.tips ?? [])] : []));
  return {
    tips: tips.filter((link, index) => !includesLink(tips.slice(0, index), link)),
    forgiven: heads.flatMap((head) => head?.forgiven ?? []),
  };
}

export function includesLink(links: readonly PageLink[], [seq, at]: PageLink): boolean {
  return links.some((link) => link[0] === seq && link[1] === at);
}
