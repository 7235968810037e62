import { invalidArgument } from "@x/protocol/internal";
import { ApiRefusal } from "./errors.js";

/** Makes the check of a request's `Authorization` header. Without keys, it lets every request through. */
export function apiKeyCheck(apiKey: string | readonly string[] | undefined): (request: Request) => void {
  if (apiKey === undefined) return () => undefined;
  const keys: unknown[] = [apiKey].flat();
  // An empty variable must not switch the check off.
  if (keys.length === 0 || !keys.every((key): key is string => typeof key === "string" && /^[!-~]+$/.test(key)))
    throw invalidArgument("an API key must be ASCII text that is not empty and has no spaces; leave it out for none");
  return ({ headers }) => {
    const given = /^Bearer +(\S+)$/i.exec(headers.get("authorization") ?? "")?.[1];
    if (given !== undefined && keys.filter((key) => isSame(given, key)).length > 0) return;
    throw new ApiRefusal(
      given === undefined ? "an API key is required; send it as Authorization: Bearer <key>" : "the API key is wrong",
      { status: 401, code: "invalid_api_key", headers: { "www-authenticate": "Bearer" } },
    );
  };
}

/** The time that it takes does not tell how much of a guess was right. */
function isSame(given: string, key: string): boolean {
  let difference = given.length ^ key.length;
  for (let index = 0; index < given.length; index++)
    difference |= given.charCodeAt(index) ^ key.charCodeAt(index % key.length);
  return difference === 0;
}
