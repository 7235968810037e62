import type { Endpoint, TlsOptions } from "@x/client";
import { invalidArgument, messageOf } from "@x/protocol/internal";
import type { HttpOptions } from "../../options.js";
import { closedError } from "../common.js";
import type { Sender, SendPlan } from "../sender.js";
import { Connection, type ConnectionSettings, connectionSettings, type Undici } from "./connection.js";
import { UndiciHandler, type Lender } from "./exchange.js";

/**
 * Sends through undici, with a `Client` for each connection. undici's own `Pool` does not say which socket a call is on,
 * and that decides whether a failed call may be repeated and when its inputs are free.
 */
export class UndiciSender implements Sender, Lender {
  readonly address: string;
  readonly #settings: ConnectionSettings;
  /** The last one in is used first, so that spare connections stay unused and time out. */
  readonly #idle: Connection[] = [];
  readonly #all = new Set<Connection>();
  #closed = false;

  constructor(undici: Undici, endpoint: Endpoint, tls: TlsOptions, options: HttpOptions) {
    this.address = endpoint.address;
    this.#settings = connectionSettings(undici, endpoint, tls, options);
  }

  send<Result>(plan: SendPlan<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw closedError(false);
      plan.cancellation.throwIfCancelled();
      new UndiciHandler(this, this.#idle.pop() ?? this.#open(), plan, resolve, reject).begin();
    });
  }

  giveBack(connection: Connection, isReusable: boolean): void {
    if (isReusable) this.#idle.push(connection);
    else this.#drop(connection);
  }

  close(): void {
    this.#closed = true;
    this.#idle.length = 0;
    for (const connection of this.#all) this.#drop(connection);
  }

  #open(): Connection {
    try {
      const connection = new Connection(this.#settings, () => {
        const index = this.#idle.indexOf(connection);
        if (index >= 0) this.#drop(this.#idle.splice(index, 1)[0]!);
      });
      this.#all.add(connection);
      return connection;
    } catch (cause) {
      throw invalidArgument(`undici refuses its options: ${messageOf(cause)}`, { cause, delivery: "not-run" });
    }
  }

  #drop(connection: Connection): void {
    this.#all.delete(connection);
    connection.destroy();
  }
}
