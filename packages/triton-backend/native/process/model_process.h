#pragma once

#include <atomic>
#include <condition_variable>
#include <set>
#include <thread>

#include "child.h"
#include "executions.h"

namespace xinfer {

/** The source files that a process imported, as `sources` frames. They let its successor run the same code. */
using Sources = std::vector<std::string>;

/**
 * One life of a model process. A thread of its own starts it, reads its frames, supervises it, and fails whatever is
 * open when it ends. The public functions are for other threads.
 */
class ModelProcess {
 public:
  explicit ModelProcess(const ModelFacts& model);
  /** Waits until the process has gone. */
  ~ModelProcess();

  /** Imports the model's file, and gives the completed config. */
  std::string load(const std::string& directory, const std::string& config, const Sources& sources);
  void initialize(const std::string& instance_name, bool first, const std::string& config);
  Sources take_sources();

  /** Sends a batch, and waits until the model can take another. Returns false, and leaves `jobs`, if it has ended. */
  bool execute(triton::Instance* instance, std::vector<Job>& jobs);
  bool is_ready();
  /** Lets open executions finish, runs the model's `finalize`, and ends the process. */
  void finalize();
  /** Returns at once. `cause` starts with "it". */
  void end(const std::string& cause);
  /** Gives the failure that its requests got. */
  Failure wait_for_end();
  bool has_worked() const { return has_worked_; }

 private:
  struct Answer {
    Outcome error;
    std::string text;
    uint32_t concurrency = 0;
    /** `hasIsReady` of `loaded`, or `decoupled` of `initialized`. */
    bool flag = false;
  };

  uint32_t new_id();
  /** Nothing if it takes too long. Throws if the question fails, or the process ends. */
  std::optional<Answer> ask(FrameWriter&& question, uint32_t id, Duration limit);
  Answer ask_to(const char* step, FrameWriter&& question, uint32_t id);

  // Its own thread, in model_process_thread.cc.
  void live();
  std::string serve(Child& child);
  /** How many milliseconds to wait for frames, or -1 for no limit. Throws the cause if the process is to end. */
  int plan_wait(Time next_check);
  void adopt_incoming();
  void stop_accepting();
  void handle(const Message& message);
  void answer(uint32_t id, Answer answer);
  void on_hello(const message::Hello& hello);
  void on_metric(uint32_t id, const message::Metric& update);

  const ModelFacts& model_;
  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<WaitGraph::Member> waits_;
  std::atomic<uint32_t> last_id_{0};
  std::atomic<bool> has_worked_{false}, was_ready_{true};
  bool has_is_ready_ = false;

  // Only for its own thread.
  Executions executions_;
  bool has_said_hello_ = false, has_new_work_ = false;
  std::string crash_;
  std::set<std::string> refused_metrics_;

  std::mutex mutex_;
  std::condition_variable changed_, ended_;
  std::string name_;
  size_t concurrency_ = 1, open_ = 0;
  std::vector<Execution> incoming_;
  std::map<uint32_t, std::optional<Answer>> questions_;
  Sources sources_;
  bool dozing_ = false, accepting_ = true, finalized_ = false;
  std::optional<std::string> end_asked_;
  Outcome death_;

  std::thread thread_;
};

}  // namespace xinfer
