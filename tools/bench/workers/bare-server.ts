// The floor for a server: Node's own servers with no model. Prints their addresses.
import { listen } from "../../ports.js";
import { bareGrpcServer } from "../bare/grpc.js";
import { bareHttpServer } from "../bare/http.js";
import { counts } from "../bare/model.js";
import { answerCommands } from "../harness/commands.js";

console.log(
  JSON.stringify({ httpAddress: await listen(bareHttpServer()), grpcAddress: await listen(bareGrpcServer()) }),
);
await answerCommands({ answered: () => counts.answered });
process.exit();
