import { readFileSync } from "node:fs";
import { invalidArgument, messageOf } from "@x/protocol/internal";
import type { ServerTlsOptions } from "@x/stub";
import type { TlsFlags } from "./draft.js";

/** Reads the files that one front end's TLS flags name. A certificate switches TLS on unless a flag says otherwise. */
export function readTls(side: "http" | "grpc", { on, mutual, cert, key, ca }: TlsFlags): ServerTlsOptions | undefined {
  if (!mutual && !(on ?? cert ?? key)) return undefined;
  const read = (flag: string, path: string | undefined): Uint8Array => {
    if (path === undefined) throw invalidArgument(`${mutual ? "mutual " : ""}TLS needs --${side}-${flag}`);
    try {
      return readFileSync(path);
    } catch (cause) {
      throw invalidArgument(`cannot read --${side}-${flag}: ${messageOf(cause)}`, { cause });
    }
  };
  return {
    cert: read("server-cert", cert),
    key: read("server-key", key),
    ca: mutual || ca ? read("root-cert", ca) : undefined,
    requireClientCertificate: mutual,
  };
}
