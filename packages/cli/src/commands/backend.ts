import { installBackend } from "@x/triton-backend";
import type { Command } from "commander";
import { addExamples } from "../options/shared.js";
import { note, print } from "../output.js";

/** `xinfer backend`. */
export function define(command: Command): void {
  const install = command
    .description('Manages the backend that runs TypeScript models inside Triton, as backend: "node".')
    .command("install")
    .summary("write the backend into Triton's backend directory")
    .description("Writes the folder node/ into Triton's backend directory. It needs nothing from this project.")
    .argument("<directory>", "Triton's backend directory")
    .option("--with-node", "add the running Node binary, for images that have none");
  addExamples(install, "xinfer backend install /opt/tritonserver/backends --with-node");
  install.action(async (backends: string, { withNode }: { withNode?: boolean }) => {
    if (backends === "") install.error("error: the directory is empty; Triton's is /opt/tritonserver/backends");
    const { directory, warnings } = await installBackend(backends, { withNode });
    for (const warning of warnings) note(`warning: ${warning}`);
    const node = withNode ? `with Node ${process.version}` : "which will run the node on Triton's PATH";
    await print(`Wrote ${directory}, ${node}.\n`);
  });
}
