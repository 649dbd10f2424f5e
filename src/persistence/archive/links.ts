// How the log, the index and the archive's own pages name a page.

/** The sequence of a page's last part, or 0 for none, and the broker's time just before it was written. */
export type PageLink = readonly [seq: number, at: number];

export interface ArchiveHead {
  /** The newest page whose sagas the log has forgotten. */
  readonly newest: PageLink;
  /** The sequence of the index at which it was last rebuilt. */
  readonly indexFrom: number;
  /** The lost pages that others still link to, and that an operator has chosen to go without. */
  readonly forgiven: readonly PageLink[];
}
