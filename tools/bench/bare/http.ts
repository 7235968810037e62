import { createServer, type Server } from "node:http";
import { metadataOf, replyOf } from "./model.js";

/** Node's HTTP server with no model: it drops each request's tensor, and sends one of the same size. */
export function bareHttpServer(): Server {
  return createServer({ noDelay: true }, (request, response) => {
    request.resume().on("end", () => {
      if (request.method === "GET") {
        const config = { name: "identity", max_batch_size: 0 };
        return void response.end(
          JSON.stringify(request.url!.endsWith("/config") ? config : { ...metadataOf(-1), extensions: [] }),
        );
      }
      const { "content-length": total, "inference-header-content-length": json } = request.headers;
      const tensor = replyOf(Number(total) - Number(json));
      const text = `{"model_name":"identity","outputs":[{"name":"OUTPUT0","datatype":"FP32","shape":[${tensor.length / 4}],"parameters":{"binary_data_size":${tensor.length}}}]}`;
      response.writeHead(200, {
        "Inference-Header-Content-Length": text.length,
        "Content-Length": text.length + tensor.length,
      });
      response.write(text);
      response.end(tensor);
    });
  });
}
