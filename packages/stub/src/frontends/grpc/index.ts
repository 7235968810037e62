export type { GrpcFrontEndOptions, GrpcServerOptions } from "./options.js";
export { startGrpcFrontEnd } from "./server.js";
