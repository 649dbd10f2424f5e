// A label names one definition exactly. It is a part of subjects, so none of its parts has a dot.

export function definitionLabel(saga: string, version: number, fingerprint: string): string {
  return `${saga}.${version}.${fingerprint}`;
}

export function splitLabel(label: string): { saga: string; version: number; fingerprint: string } {
  const [saga = "", version, fingerprint = ""] = label.split(".");
  return { saga, version: Number(version), fingerprint };
}

/** Whether two labels are of one version of one saga, with other steps. */
export function haveOtherSteps(a: string, b: string): boolean {
  return a !== b && a.startsWith(b.slice(0, b.lastIndexOf(".") + 1));
}
