#pragma once

#include <map>

#include "../base/settings.h"
#include "../calls/metrics.h"
#include "../calls/operations.h"
#include "../calls/wait_graph.h"
#include "../triton/values.h"

namespace xinfer {

/** What all the models of the backend share. */
struct Backend {
  explicit Backend(Settings settings) : settings(std::move(settings)) {}

  const Settings settings;
  Metrics metrics;
  Operations operations;
  /** Shared, because Triton may finish a call after it has finalized the backend. */
  const std::shared_ptr<WaitGraph> wait_graph = std::make_shared<WaitGraph>();
};

/** What the processes of one model version need to know. It does not change once the config is complete. */
struct ModelFacts {
  Backend& backend;
  triton::Server* server;
  std::string name;
  uint64_t version;
  bool decoupled = false, has_sequences = false;
  /** Triton reads a sequence's state for its next step as soon as the last execution returns. */
  bool one_execution_at_a_time = false;
  /** The rank of each output that Triton reshapes. It reads that many dimensions, however many there are. */
  std::map<std::string, size_t, std::less<>> reshaped_ranks{};

  void log(triton::LogLevel level, std::string_view message) const { triton::log(level, name, version, message); }
  /** False while it loads, and from the moment that it is unloaded. */
  bool is_served() const {
    return !attempt([&] { triton::is_decoupled(server, name, version); });
  }
};

}  // namespace xinfer
