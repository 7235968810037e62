import { invalidArgument } from "@x/protocol/internal";
import { type AdminOperation, decodeAdminRequest, encodeAdminResponse, type PathParts } from "@x/protocol/http";
import type { ServerService } from "../../contracts/service.js";
import type { Exchange } from "./exchange.js";

const NO_BODY = new Uint8Array(0);

/** Serves health, metadata, the repository, settings and shared memory. */
export async function serveAdmin(
  service: ServerService,
  operation: AdminOperation,
  parts: PathParts,
  exchange: Exchange,
): Promise<void> {
  const body = exchange.request.method === "POST" ? await exchange.readJson() : NO_BODY;
  const request = decodeAdminRequest(operation, parts, body, exchange.limits);
  const response = await service.unary(operation, request, exchange.call());
  if (response !== false) exchange.reply(200, await encodeAdminResponse(operation, response));
  else if (operation === "modelReady") exchange.replyError(invalidArgument("Model version not ready"));
  else exchange.reply(400, undefined);
}
