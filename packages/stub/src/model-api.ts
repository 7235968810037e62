// What `@x/stub` is inside a model process: everything that a model needs, without the server.
export * from "@x/runtime";
