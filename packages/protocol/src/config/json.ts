// The JSON form alone, for clients: it needs neither the text parser nor the protobuf runtime.
export { modelConfigFromJson } from "./read.js";
export { modelConfigToJson } from "./write.js";
