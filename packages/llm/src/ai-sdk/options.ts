import type { SharedV3ProviderOptions } from "@ai-sdk/provider";
import type { CallOptions } from "@x/client";
import { didYouMean, invalidArgument, quote } from "@x/protocol/internal";

/** The name of the provider, and its key in `providerOptions` and `providerMetadata`. */
export const PROVIDER = "xinfer";

/** What the options of every call of the SDK have. */
interface SdkCallOptions {
  readonly abortSignal?: AbortSignal;
  readonly headers?: Record<string, string | undefined>;
  readonly providerOptions?: SharedV3ProviderOptions;
}

/** The SDK adds its own user agent to every call, which would replace the client's. */
export function callOptionsOf({ abortSignal, headers = {} }: SdkCallOptions): CallOptions {
  const given = Object.entries(headers).filter(
    (header): header is [string, string] => header[1] !== undefined && header[0].toLowerCase() !== "user-agent",
  );
  return { signal: abortSignal, headers: given.length > 0 ? Object.fromEntries(given) : undefined };
}

/** `providerOptions.xinfer`, which may hold only `names`. The model that takes the values checks them. */
export function providerOptionsOf<Options>(
  { providerOptions }: SdkCallOptions,
  names: readonly (keyof Options & string)[],
): Options {
  const options = providerOptions?.[PROVIDER] ?? {};
  for (const name of Object.keys(options)) {
    if ((names as readonly string[]).includes(name)) continue;
    const advice = didYouMean(name, names) || `; it takes ${names.join(", ")}`;
    throw invalidArgument(`providerOptions.${PROVIDER} has no option ${quote(name)}${advice}`);
  }
  return options as Options;
}
