#include "instance.h"

namespace xinfer {
namespace {

constexpr Duration first_restart_delay = 100ms, longest_restart_delay = 10s;
/** How long requests wait for an instance that has no process. */
constexpr Duration outage_patience = 15s;

void drop_cancelled(std::vector<Job>& jobs) {
  for (Job& job : jobs) {
    if (!job.has_ended() && job.is_cancelled()) job.fail(Failure(Code::cancelled, "the caller cancelled"));
  }
}

}  // namespace

Instance::Instance(Model& model, triton::Instance* handle)
    : model_(model),
      handle_(handle),
      name_(triton::get<triton::Text>(triton::instance_name, handle)),
      config_(model.config()),
      running_(model.take_first_process()) {
  const bool first = running_ != nullptr;
  if (!first) {
    running_ = std::make_shared<ModelProcess>(model.facts());
    model.load_into(*running_, {});
  }
  running_->initialize(name_, first, config_);
  sources_ = running_->take_sources();
  supervisor_ = std::thread([this] { attempt([&] { supervise(); }); });
}

Instance::~Instance() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  if (starting_) starting_->end("it was unloaded");
  const std::shared_ptr<ModelProcess> process = running_;
  lock.unlock();
  changed_.notify_all();
  if (process) process->finalize();
  supervisor_.join();
}

void Instance::execute(triton::Request* const* requests, uint32_t count) {
  std::vector<Job> jobs;
  jobs.reserve(count);
  for (uint32_t index = 0; index < count; index++) jobs.emplace_back(model_.facts(), handle_, requests[index]);
  const Outcome failure = attempt([&] {
    std::shared_ptr<ModelProcess> process;
    do {
      process = await_process(process);
      // In a batch of sequences, a request's position may be its slot, so none is taken out.
      if (!model_.facts().has_sequences) drop_cancelled(jobs);
    } while (!process->execute(handle_, jobs));
  });
  if (!failure) return;
  for (Job& job : jobs) job.fail(*failure);
}

std::shared_ptr<ModelProcess> Instance::await_process(const std::shared_ptr<ModelProcess>& refused) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !running_ || running_ != refused; });
  if (running_ || changed_.wait_until(lock, down_since_ + outage_patience, [&] { return running_ != nullptr; })) {
    return running_;
  }
  throw Failure(Code::unavailable, "instance " + quote(name_) + " is being restarted; " + why_down_);
}

void Instance::check_ready() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<ModelProcess> process = running_;
  if (!process) throw Failure(Code::unavailable, why_down_);
  lock.unlock();
  if (!process->is_ready()) throw Failure(Code::unavailable, "instance " + quote(name_) + " says that it is not ready");
}

void Instance::supervise() {
  Duration delay = first_restart_delay;
  for (;;) {
    const Time start = Clock::now();
    // Only this thread changes `running_`.
    std::shared_ptr<ModelProcess> process = running_;
    const std::string reason = process->wait_for_end().message;
    if (process->has_worked() || Clock::now() - start > longest_restart_delay) delay = first_restart_delay;
    {
      const std::lock_guard lock(mutex_);
      running_.reset();
      down_since_ = Clock::now();
      why_down_ = reason;
    }
    changed_.notify_all();
    process.reset();
    if (!restart(delay, reason)) return;
  }
}

bool Instance::restart(Duration& delay, std::string reason) {
  const ModelFacts& facts = model_.facts();
  for (;;) {
    std::shared_ptr<ModelProcess> process;
    std::unique_lock lock(mutex_);
    if (closing_) return false;
    why_down_ = reason;
    facts.log(triton::LogLevel::error, reason + "; restarting it in " + describe(delay));
    if (changed_.wait_for(lock, delay, [&] { return closing_; })) return false;
    delay = std::min(2 * delay, longest_restart_delay);
    const Outcome failure = attempt([&] {
      process = starting_ = std::make_shared<ModelProcess>(facts);
      lock.unlock();
      model_.load_into(*process, sources_);
      process->initialize(name_, false, config_);
    });
    if (!lock) lock.lock();
    starting_.reset();
    if (closing_) return false;
    if (!failure) {
      running_ = process;
      changed_.notify_all();
      facts.log(triton::LogLevel::info, "model process " + quote(name_) + " has been restarted");
      return true;
    }
    reason = "model process " + quote(name_) + " failed to restart: " + failure->message;
  }
}

}  // namespace xinfer
