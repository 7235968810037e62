// What a host in another language needs in order to start a model process. docs/channel.md has the rest.
export { CHANNEL_VERSION, MODEL_PROCESS_FLAGS } from "../channel/launch.js";
