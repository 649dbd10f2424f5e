const everySeconds = 10;

/** Options for the load loop that print a line now and then. */
export function telling(what) {
  let toldAt = 0;
  const onProgress = ({ atSeconds, finished, perSecond }) => {
    if (atSeconds - toldAt < everySeconds) return;
    toldAt = atSeconds;
    console.error(`${finished} ${what}, ${Math.round(perSecond)}/s`);
  };
  return { onProgress };
}
