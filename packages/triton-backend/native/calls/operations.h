#pragma once

#include <condition_variable>
#include <thread>

#include "../channel/channel.h"
#include "../triton/api.h"

namespace xinfer {

/**
 * Answers the models' questions about the server, and loads and unloads for them. It has threads of its own, because a
 * load blocks, and a readiness check may ask the very process that is waiting for it.
 */
class Operations {
 public:
  ~Operations();

  void start(triton::Server* server, std::shared_ptr<Channel> channel, uint32_t id, const message::Operation& asked);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  std::vector<std::thread> threads_;
  size_t idle_ = 0;
  bool stopping_ = false;
};

}  // namespace xinfer
