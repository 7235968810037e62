#pragma once

#include <unordered_map>

#include "../calls/call.h"
#include "job.h"

namespace xinfer {

/** A batch that has been written to a model process. */
struct Execution {
  uint32_t id;
  triton::Instance* instance;
  Time start;
  std::vector<std::pair<uint32_t, Job>> jobs;
};

/** The open executions of one model process, and the calls that they make. Only that process's thread uses it. */
class Executions {
 public:
  Executions(const ModelFacts& model, std::shared_ptr<Channel> channel, std::shared_ptr<WaitGraph::Member> waits)
      : model_(model), channel_(std::move(channel)), waits_(std::move(waits)) {}

  void add(Execution execution);
  bool is_idle() const { return open_.empty() && calls_.empty(); }

  void on_response(uint32_t job, const message::Response& response);
  void on_end(uint32_t job, const message::End& end);
  /** Returns whether that execution was open. */
  bool on_executed(uint32_t execution, const message::Executed& executed);
  void on_infer(uint32_t call, const message::Infer& infer);
  void on_credit(uint32_t call, const message::Credit& credit);
  void on_cancel(uint32_t call, const message::Cancel& cancel);

  /** Passes cancellations on, for which Triton has no callback. Throws the reason if the process has to be ended. */
  void supervise(Time now);
  void fail_all(const Failure& failure);

 private:
  struct OpenExecution {
    triton::Instance* instance;
    Timing timing;
    Time progress;
    std::vector<uint32_t> jobs;
    bool has_succeeded;
  };
  struct OpenJob {
    Job job;
    uint32_t execution;
    int64_t credit_owed = 0;
    bool was_told_to_stop = false;
  };

  void check_progress(uint32_t id, OpenExecution& execution, Time now);
  void check_unloading(Time now);

  const ModelFacts& model_;
  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<WaitGraph::Member> waits_;
  std::unordered_map<uint32_t, OpenExecution> open_;
  std::unordered_map<uint32_t, OpenJob> jobs_;
  std::unordered_map<uint32_t, std::shared_ptr<Call>> calls_;
  bool was_served_ = false;
  std::optional<Time> unloading_since_;
};

}  // namespace xinfer
