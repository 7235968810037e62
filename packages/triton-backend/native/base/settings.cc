#include "settings.h"

#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "failure.h"

namespace xinfer {
namespace {

Duration read_timeout(Json options, const char* name, Duration usual) {
  constexpr Duration never = 100 * 365 * 24h;
  if (!options[name].exists()) return usual;
  const std::string text = options[name].text();
  int64_t count = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) {
    throw Failure(Code::invalid_argument, std::string("--backend-config=node,") + name +
                                              " takes milliseconds, or 0 for no limit, but got " + quote(text));
  }
  return count == 0 ? never : std::min(Duration(count), never);
}

std::string find_node(const std::string& folder, Json options) {
  if (options["executable"].exists()) return options["executable"].text();
  const std::string bundled = folder + "/bin/node";
  return access(bundled.c_str(), F_OK) == 0 ? bundled : "node";
}

}  // namespace

Settings::Settings(const std::string& folder, Json options)
    : load_timeout(read_timeout(options, "load-timeout-ms", 10min)),
      execution_timeout(read_timeout(options, "execution-timeout-ms", 10min)),
      unload_timeout(read_timeout(options, "unload-timeout-ms", 30s)) {
  std::stringstream file;
  file << std::ifstream(folder + "/backend.json").rdbuf();
  const std::string text = file.str();
  const Json manifest(text);
  const std::string entry = folder + "/" + manifest["entry"].text();
  if (!manifest["entry"].exists() || access(entry.c_str(), R_OK) != 0) {
    throw Failure(Code::unavailable, "the backend's folder " + quote(folder) +
                                         " is incomplete or unreadable; write it again with `xinfer backend install`");
  }
  command = {find_node(folder, options)};
  for (const Json flag : manifest["flags"].items()) command.push_back(flag.text());
  command.push_back(entry);
  use_pool = manifest["pool"].is_true();
}

std::string absolute_path(const std::string& path) { return std::filesystem::absolute(path); }

}  // namespace xinfer
