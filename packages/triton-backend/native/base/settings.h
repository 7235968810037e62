#pragma once

#include <string>
#include <vector>

#include "clock.h"
#include "json.h"

namespace xinfer {

/** How model processes are started and supervised. */
struct Settings {
  /** Reads the installer's backend.json in `folder`, and what `--backend-config=node,...` gave. */
  Settings(const std::string& folder, Json options);

  /** Node, its flags, and the runtime's entry point. */
  std::vector<std::string> command;
  bool use_pool;
  Duration load_timeout, execution_timeout, unload_timeout;
};

/** A model may change its working directory, and Triton gives paths as its user typed them. */
std::string absolute_path(const std::string& path);

}  // namespace xinfer
