#include "model_process.h"

#include <algorithm>

namespace xinfer {

ModelProcess::ModelProcess(const ModelFacts& model)
    : model_(model),
      channel_(std::make_shared<Channel>(model.backend.settings.use_pool)),
      waits_(std::make_shared<WaitGraph::Member>(model.backend.wait_graph, model.name)),
      executions_(model, channel_, waits_),
      name_(model.name),
      thread_(&ModelProcess::live, this) {}

ModelProcess::~ModelProcess() {
  end("it was unloaded");
  thread_.join();
}

std::string ModelProcess::load(const std::string& directory, const std::string& config, const Sources& sources) {
  for (const std::string& fields : sources) channel_->send(std::move(FrameWriter(Type::sources, 0).raw(fields)));
  const uint32_t id = new_id();
  FrameWriter frame(Type::load, id);
  frame.u8(true).text("node").text(model_.name).text(std::to_string(model_.version));
  frame.text(directory).text("").text(config);
  Answer loaded = ask_to("load", std::move(frame), id);
  has_is_ready_ = loaded.flag;
  return std::move(loaded.text);
}

void ModelProcess::initialize(const std::string& instance_name, bool first, const std::string& config) {
  const uint32_t id = new_id();
  FrameWriter frame(Type::initialize, id);
  frame.text(instance_name).u8(first).text(config);
  const Answer initialized = ask_to("initialize", std::move(frame), id);
  if (initialized.flag != model_.decoupled) {
    throw Failure(Code::invalid_argument, "model " + quote(model_.name) + " and its config disagree on whether it is " +
                                              "decoupled; set model_transaction_policy { decoupled } in config.pbtxt");
  }
  const std::lock_guard lock(mutex_);
  name_ = instance_name;
  concurrency_ = model_.one_execution_at_a_time ? 1 : std::max(initialized.concurrency, 1u);
}

Sources ModelProcess::take_sources() {
  const std::lock_guard lock(mutex_);
  return std::move(sources_);
}

bool ModelProcess::execute(triton::Instance* instance, std::vector<Job>& jobs) {
  Execution execution{new_id(), instance, Clock::now(), {}};
  FrameWriter frame(Type::execute, execution.id);
  frame.u32(0);
  std::vector<std::pair<uint32_t, Job*>> written;
  for (Job& job : jobs) {
    if (job.has_ended()) continue;
    const uint32_t id = new_id();
    const Outcome failure = frame.all_or_nothing([&] { job.write(frame, id, *channel_); });
    failure ? job.fail(*failure) : void(written.emplace_back(id, &job));
  }
  if (written.empty()) return true;
  frame.set_count(written.size());

  std::unique_lock lock(mutex_);
  if (!accepting_) return false;
  for (const auto& [id, job] : written) execution.jobs.emplace_back(id, std::move(*job));
  waits_->open(execution.id, concurrency_);
  incoming_.push_back(std::move(execution));
  open_++;
  if (std::exchange(dozing_, false)) channel_->wake();
  lock.unlock();
  channel_->send(std::move(frame));
  // Returning asks Triton for the next batch. Until then it keeps the requests, and can merge, rank and expire them.
  lock.lock();
  changed_.wait(lock, [&] { return open_ < concurrency_ || death_; });
  return true;
}

bool ModelProcess::is_ready() {
  if (!has_is_ready_) return true;
  const uint32_t id = new_id();
  // The process gives up on the model's own check after five seconds.
  const std::optional<Answer> said = ask(FrameWriter(Type::is_ready, id), id, 6s);
  if (said) return was_ready_ = said->text == "true";
  const std::lock_guard lock(mutex_);
  return open_ > 0 && was_ready_;
}

void ModelProcess::finalize() {
  std::unique_lock lock(mutex_);
  // Triton waits for a model's requests, but not for those of an instance that a new config removes.
  const Duration limit = model_.backend.settings.unload_timeout;
  const bool is_idle = changed_.wait_for(lock, limit, [&] { return open_ == 0 || death_; });
  lock.unlock();
  if (!is_idle) return end("it was still busy " + describe(limit) + " after its instance was removed");
  attempt([&] {
    const uint32_t id = new_id();
    // The process gives the model ten seconds.
    if (ask(FrameWriter(Type::finalize, id), id, 10500ms)) {
      const std::lock_guard answered(mutex_);
      finalized_ = true;
    } else {
      model_.log(triton::LogLevel::error, quote(name_) + " did not finalize in time, and its process was killed");
    }
  });
  end("it was unloaded");
}

void ModelProcess::end(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (!end_asked_) end_asked_ = cause;
  channel_->wake();
}

Failure ModelProcess::wait_for_end() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return death_.has_value(); });
  return *death_;
}

uint32_t ModelProcess::new_id() {
  const uint32_t id = ++last_id_;
  return id == 0 ? new_id() : id;
}

std::optional<ModelProcess::Answer> ModelProcess::ask(FrameWriter&& question, uint32_t id, Duration limit) {
  std::unique_lock lock(mutex_);
  const std::optional<Answer>& slot = questions_[id];
  channel_->send(std::move(question));
  changed_.wait_for(lock, limit, [&] { return slot || death_; });
  std::optional<Answer> given = std::move(questions_.extract(id).mapped());
  if (const Outcome& failure = given ? given->error : death_) throw *failure;
  return given;
}

ModelProcess::Answer ModelProcess::ask_to(const char* step, FrameWriter&& question, uint32_t id) {
  const Duration limit = model_.backend.settings.load_timeout;
  if (std::optional<Answer> given = ask(std::move(question), id, limit)) return std::move(*given);
  throw Failure(Code::unavailable, "model " + quote(model_.name) + " did not " + step + " within " + describe(limit) +
                                       "; raise --backend-config=node,load-timeout-ms if it needs longer");
}

}  // namespace xinfer
