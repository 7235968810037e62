#pragma once

#include "../base/clock.h"
#include "../channel/channel.h"
#include "../triton/api.h"
#include "wait_graph.h"

namespace xinfer {

/** On whose behalf a call is made. */
struct Caller {
  std::shared_ptr<Channel> channel;
  std::shared_ptr<WaitGraph::Member> waits;
  uint32_t execution;
  /** Of the calling request, or null. */
  triton::Trace* trace;
};

/**
 * A request from a model to another model. Triton answers on any thread, even inside `start`, and perhaps long after
 * the model process has died. The call therefore keeps itself alive until Triton has both released and finished it.
 */
class Call : public std::enable_shared_from_this<Call> {
 public:
  Call(uint32_t id, Caller caller) : id_(id), caller_(std::move(caller)) {}

  /** Whatever happens, the process gets one `end`, and a `free` for each slot of the inputs. */
  void start(triton::Server* server, const message::Infer& infer);
  void grant(int64_t weight);
  /** Ends the call for the process at once. Triton stops when the other model notices. */
  void cancel(const Failure& reason);

  uint32_t execution() const { return caller_.execution; }
  bool has_ended();
  /** When it started, or last had a response. */
  Time last_activity();

 private:
  struct Reply {
    FrameWriter frame;
    int64_t weight;
  };

  void prepare(triton::Server* server, const message::Infer& infer);
  void add_inputs(const Tensors& inputs);
  void on_response(triton::OwnedCallResponse response, bool is_final);
  void on_release();
  // These need the lock.
  void pass_on();
  void end(const Outcome& outcome);
  std::shared_ptr<Call> let_go_if_done();

  const uint32_t id_;
  const Caller caller_;
  bool stream_ = false;
  std::deque<std::string> input_copies_;
  std::vector<uint32_t> input_slots_;

  std::mutex mutex_;
  triton::OwnedCallRequest request_;
  std::shared_ptr<Call> self_;
  std::deque<Reply> waiting_;
  int64_t outstanding_ = 0;
  Time last_activity_ = Clock::now();
  Outcome outcome_;
  bool released_ = false, finished_ = false, ended_ = false;
};

}  // namespace xinfer
