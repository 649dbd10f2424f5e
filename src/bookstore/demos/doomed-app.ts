import type { App, AppContext } from "../../app.js";
import { checkout, openBookstore } from "../index.js";

/** The bookstore, in a process that kills itself as soon as the provider has taken the money. */
export default async function doomed({ dataDir }: AppContext): Promise<App> {
  const { participants, provider, close } = await openBookstore({ dataDir });
  const charge = provider.charge.bind(provider);
  provider.charge = (...request) => charge(...request).finally(() => process.kill(process.pid, "SIGKILL"));
  return { sagas: [checkout], participants, close };
}
