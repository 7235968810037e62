#include "operations.h"

#include "../triton/values.h"

namespace xinfer {
namespace {

/** An operation that outlives its frame. */
struct KeptOperation {
  struct Parameter {
    std::string name;
    Tag tag;
    std::string content;
  };

  explicit KeptOperation(const message::Operation& asked)
      : name(asked.name), model(asked.model), version(asked.version), flag(asked.flag) {
    for (const auto& [key, value] : asked.parameters) {
      parameters.push_back({std::string(key), value.tag, std::string(value.text)});
    }
  }

  std::string name, model, version;
  bool flag;
  std::vector<Parameter> parameters;
};

/** Gives the JSON that Triton's HTTP API would. */
std::string perform(triton::Server* server, const KeptOperation& operation) {
  using namespace triton;
  const std::string &name = operation.name, model_name = c_text(operation.model);
  const Text model = model_name.c_str();
  const int64_t version = parse_version(operation.version);
  const auto check = [&](const auto& function, auto... arguments) {
    bool result = false;
    // Triton says "no" with an error as often as with false.
    attempt([&] { result = get<bool>(function, server, arguments...); });
    return result ? "true" : "false";
  };
  if (name == "serverLive") return check(server_is_live);
  if (name == "serverReady") return check(server_is_ready);
  if (name == "modelReady") return check(served_is_ready, model, version);
  if (name == "serverMetadata") return get_json(server_metadata, server);
  if (name == "modelMetadata") return get_json(served_metadata, server, model, version);
  if (name == "modelConfig") return get_json(served_config, server, model, version, config_format);
  if (name == "modelStatistics") return get_json(served_statistics, server, model, version);
  if (name == "repositoryIndex") return get_json(server_index, server, uint32_t{operation.flag});
  if (name == "loadModel") {
    ParameterList parameters;
    for (const auto& [key, tag, content] : operation.parameters) parameters.add(key, {tag, 0, 0, content});
    load(server, model, parameters.data(), parameters.size());
  } else if (name == "unloadModel") {
    (operation.flag ? unload_with_dependents : unload)(server, model);
  } else {
    throw Failure(Code::unimplemented, "Triton does not offer " + name + " to a model; call it over HTTP or gRPC");
  }
  return "";
}

}  // namespace

void Operations::start(triton::Server* server, std::shared_ptr<Channel> channel, uint32_t id,
                       const message::Operation& asked) {
  constexpr size_t most_threads = 16;
  const std::lock_guard lock(mutex_);
  if (queue_.size() >= idle_ && threads_.size() < most_threads) threads_.emplace_back(&Operations::work, this);
  queue_.push_back([server, channel = std::move(channel), id, operation = KeptOperation(asked)] {
    if (channel->is_closed()) return;
    const Outcome failure = attempt([&] { channel->send(answer_frame(id, perform(server, operation))); });
    if (failure) channel->send(end_frame(id, failure));
  });
  changed_.notify_one();
}

void Operations::work() {
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    idle_++;
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    idle_--;
    if (stopping_) return;
    const std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    attempt(task);
  }
}

Operations::~Operations() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace xinfer
