#pragma once

#include "model.h"

namespace xinfer {

/** An instance of a model. It has one process, and gets a new one whenever that ends: Triton restarts nothing. */
class Instance {
 public:
  Instance(Model& model, triton::Instance* handle);
  ~Instance();

  /** Takes over the requests, whatever happens. */
  void execute(triton::Request* const* requests, uint32_t count);
  /** Throws why it is not ready. */
  void check_ready();

 private:
  /** Waits for a process other than `refused`. Throws when the instance has been without one for too long. */
  std::shared_ptr<ModelProcess> await_process(const std::shared_ptr<ModelProcess>& refused);
  void supervise();
  /** Returns false if the instance is closing. */
  bool restart(Duration& delay, std::string reason);

  Model& model_;
  triton::Instance* const handle_;
  const std::string name_, config_;
  Sources sources_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<ModelProcess> running_, starting_;
  Time down_since_;
  std::string why_down_;
  bool closing_ = false;
  std::thread supervisor_;
};

}  // namespace xinfer
