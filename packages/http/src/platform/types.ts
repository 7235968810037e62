import type { HttpOptions } from "../options.js";
import type { SenderMaker } from "../senders/sender.js";

/** What differs between Node and the web. `#platform` in package.json picks one, so that a page bundles no undici. */
export interface Platform {
  /**
   * Whether one call may wait for another. In workerd, a request that waits only for another request is ended as hung,
   * and the promises of a request whose caller has left never settle.
   */
  readonly callsCanWait: boolean;
  /** Senders on undici, or the reason why there are none. `isNeeded` says that `fetch` cannot honour the options. */
  readonly undiciSenders: (options: HttpOptions, isNeeded: boolean) => SenderMaker | string;
}
