// The functions that Triton calls.
#include "instance.h"

namespace xinfer {
namespace {

/** The object that we attached to one of Triton's. */
template <class Ours, class Callee, class Theirs>
Ours* state_of(const Callee& function, Theirs* handle) {
  return static_cast<Ours*>(triton::get<void*>(function, handle));
}

template <class Callee, class Theirs, class Ours>
void attach(const Callee& function, Theirs* handle, std::unique_ptr<Ours> state) {
  function(handle, state.get());
  state.release();
}

void check_api_version() {
  uint32_t major, minor;
  triton::api_version(&major, &minor);
  if (major == 1 && minor >= 16) return;
  const std::string found = std::to_string(major) + "." + std::to_string(minor);
  throw Failure(Code::unimplemented, "the node backend needs Triton 2.39 or later, with backend API 1.16 or a later "
                                     "1.x, but this one has " + found);
}

}  // namespace

#define EXPORTED extern "C" __attribute__((visibility("default"))) triton::Error*

EXPORTED TRITONBACKEND_Initialize(triton::Backend* backend) {
  return triton::to_error(attempt([&] {
    check_api_version();
    uint32_t storage;
    const std::string folder = absolute_path(triton::get<triton::Text>(triton::backend_folder, backend, &storage));
    const std::string config = triton::json_of(triton::get<triton::Message*>(triton::backend_config, backend));
    attach(triton::backend_set_state, backend, std::make_unique<Backend>(Settings(folder, Json(config)["cmdline"])));
  }));
}

EXPORTED TRITONBACKEND_GetBackendAttribute(triton::Backend*, void* attributes) {
  return triton::to_error(attempt([&] {
    triton::load_in_parallel(attributes, true);
    // Otherwise a config that names no kind gets one instance for each GPU.
    triton::prefer_instances(attributes, triton::cpu_instances, 1, nullptr, 0);
  }));
}

EXPORTED TRITONBACKEND_Finalize(triton::Backend* backend) {
  return triton::to_error(attempt([&] { delete state_of<Backend>(triton::backend_state, backend); }));
}

EXPORTED TRITONBACKEND_ModelInitialize(triton::Model* model) {
  return triton::to_error(attempt([&] {
    auto* handle = triton::get<triton::Backend*>(triton::model_backend, model);
    auto* backend = state_of<Backend>(triton::backend_state, handle);
    attach(triton::model_set_state, model, std::make_unique<Model>(*backend, model));
  }));
}

EXPORTED TRITONBACKEND_ModelFinalize(triton::Model* model) {
  return triton::to_error(attempt([&] { delete state_of<Model>(triton::model_state, model); }));
}

EXPORTED TRITONBACKEND_ModelInstanceInitialize(triton::Instance* instance) {
  return triton::to_error(attempt([&] {
    auto* model = state_of<Model>(triton::model_state, triton::get<triton::Model*>(triton::instance_model, instance));
    attach(triton::instance_set_state, instance, std::make_unique<Instance>(*model, instance));
  }));
}

EXPORTED TRITONBACKEND_ModelInstanceFinalize(triton::Instance* instance) {
  return triton::to_error(attempt([&] { delete state_of<Instance>(triton::instance_state, instance); }));
}

/** An error, which leaves the requests with Triton, is possible only before they have been taken. */
EXPORTED TRITONBACKEND_ModelInstanceExecute(triton::Instance* instance, triton::Request** requests, uint32_t count) {
  return triton::to_error(
      attempt([&] { state_of<Instance>(triton::instance_state, instance)->execute(requests, count); }));
}

/** Triton calls this from release 25.12 on. */
EXPORTED TRITONBACKEND_ModelInstanceReady(triton::Instance* instance) {
  return triton::to_error(attempt([&] { state_of<Instance>(triton::instance_state, instance)->check_ready(); }));
}

}  // namespace xinfer
