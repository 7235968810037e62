import { ignore } from "../model/failures.js";
import { Child } from "./child.js";

/** A model process that is started before its model is known, so that it boots while the server's own code loads. */
export class SpareProcess {
  #child: Child | undefined;

  constructor() {
    try {
      const forget = (): void => void (this.#child = undefined);
      this.#child = new Child({ onMessage: ignore, onEnding: forget, onEnd: ignore });
    } catch {
      // Starting the model's own model process will fail alike, and report it.
    }
  }

  /** Gives the process to the first who asks, unless it has ended. */
  take(): Child | undefined {
    const child = this.#child;
    this.#child = undefined;
    return child;
  }

  /** Ends the process if nobody has taken it. Resolves when it has gone. */
  async close(): Promise<void> {
    const child = this.take();
    child?.kill("was not needed");
    await child?.stop();
  }
}
