import type { CallContext } from "@x/protocol";
import { encodeUtf8, invalidArgument, toBase64 } from "@x/protocol/internal";
import type { Interceptor } from "../interceptor.js";

/** A user name and its password. */
export interface Credentials {
  readonly username: string;
  readonly password: string;
}

/**
 * Sends HTTP basic credentials with every call. Anyone on the path can read them unless the client uses TLS.
 * @example new HttpClient(address, { interceptors: [basicAuth("ada", password)] });
 */
export function basicAuth(username: string, password: string): Interceptor;
export function basicAuth(credentials: Credentials): Interceptor;
export function basicAuth(first: string | Credentials, second?: string): Interceptor {
  const { username, password } = typeof first === "object" && first ? first : { username: first, password: second };
  if (typeof username !== "string" || typeof password !== "string") {
    throw invalidArgument("basicAuth takes a user name and a password, both strings");
  }
  if (username.includes(":")) throw invalidArgument("the user name of basicAuth cannot have a colon");
  const authorization = `Basic ${toBase64(encodeUtf8(`${username}:${password}`))}`;
  const sign = <Attempt extends { readonly call: CallContext }>(attempt: Attempt): Attempt => ({
    ...attempt,
    call: { ...attempt.call, headers: { ...attempt.call.headers, authorization } },
  });
  return { unary: (attempt, next) => next(sign(attempt)), stream: (attempt, next) => next(sign(attempt)) };
}
