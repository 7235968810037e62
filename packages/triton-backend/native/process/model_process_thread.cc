// The part of ModelProcess that runs on its own thread.
#include <charconv>
#include <cmath>

#include "model_process.h"

namespace xinfer {
namespace {

/** How often a busy process is checked for cancelled requests, and for being stuck. */
constexpr Duration check_interval = 20ms;
constexpr Duration trim_interval = 1s;
/** How long a process may take to exit after its socket has closed. */
constexpr Duration exit_patience = 1s;

constexpr const char* node_advice =
    "The node backend needs Node.js 20.19 or later. Put it on Triton's PATH, name it with "
    "--backend-config=node,executable=<path>, or run `xinfer backend install --with-node`";

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

bool is_supported_node(std::string_view version) {
  int major = 0, minor = 0;
  std::sscanf(std::string(version.substr(version.rfind('v', 0) + 1, 8)).c_str(), "%4d.%4d", &major, &minor);
  return std::pair(major, minor) >= std::pair(20, 19);
}

std::string json_number(double value) {
  char digits[32];
  return std::isfinite(value) ? std::string(digits, std::to_chars(digits, std::end(digits), value).ptr) : "null";
}

}  // namespace

void ModelProcess::live() {
  std::optional<Child> child;
  std::string cause;
  const Outcome thrown = attempt([&] {
    const Pool* pool = channel_->pool();
    child.emplace(model_.backend.settings.command, channel_->take_other_end(), pool ? pool->descriptor() : -1);
    cause = serve(*child);
  });
  if (thrown) cause = thrown->message;
  stop_accepting();
  channel_->close();
  waits_->leave();

  std::unique_lock lock(mutex_);
  Failure death(Code::internal, "model process " + quote(name_) + " ended: " + cause);
  const bool finalized = finalized_;
  lock.unlock();
  if (!has_said_hello_) {
    const bool printed = child && !child->last_words().empty();
    death = Failure(Code::unavailable, "cannot start a model process: " + cause + ". " + node_advice +
                                           (printed ? ". It printed: " + child->last_words() : ""));
  }
  if (finalized) child->ending(exit_patience);
  executions_.fail_all(death);

  // Before the child is reaped, which waits for as long as it hangs in the kernel.
  lock.lock();
  death_ = death;
  changed_.notify_all();
  ended_.notify_all();
}

/** Gives the cause of the end, or throws it. */
std::string ModelProcess::serve(Child& child) {
  const std::function<void(const Message&)> handler = [this](const Message& message) { handle(message); };
  Time next_check = Clock::now(), next_trim = next_check;
  for (;;) {
    const Channel::Ready ready = channel_->wait(child.error_output(), plan_wait(next_check));
    if (ready.other) child.relay_error_output();
    if (ready.frames && !channel_->receive(handler)) break;
    const Time now = Clock::now();
    if (now < next_check) continue;
    next_check = now + check_interval;
    has_new_work_ = false;
    channel_->send_held();
    adopt_incoming();
    executions_.supervise(now);
    // A process that it started may hold the socket open.
    if (!ready.frames && child.ending(0ms) && !channel_->wait(-1, 0).frames) break;
    if (now < next_trim || !channel_->pool()) continue;
    next_trim = now + trim_interval;
    channel_->pool()->trim();
  }
  stop_accepting();
  const std::string ending = child.ending(exit_patience).value_or("closed its channel without exiting");
  return "it " + (crash_.empty() ? ending : crash_);
}

int ModelProcess::plan_wait(Time next_check) {
  const std::lock_guard lock(mutex_);
  if (end_asked_) throw Failure(Code::internal, *end_asked_);
  const Duration until_check = std::chrono::ceil<Duration>(next_check - Clock::now());
  // Staying awake until the next check spares a busy model a wake-up for each request.
  dozing_ = open_ == 0 && executions_.is_idle() && !has_new_work_;
  if (!dozing_) return std::max(until_check, 1ms).count();
  return channel_->pool() && channel_->pool()->needs_trim() ? trim_interval.count() : -1;
}

void ModelProcess::adopt_incoming() {
  std::vector<Execution> adopted;
  {
    const std::lock_guard lock(mutex_);
    adopted.swap(incoming_);
  }
  for (Execution& execution : adopted) executions_.add(std::move(execution));
}

void ModelProcess::stop_accepting() {
  {
    const std::lock_guard lock(mutex_);
    accepting_ = false;
  }
  attempt([&] { adopt_incoming(); });
}

void ModelProcess::handle(const Message& frame) {
  using namespace message;
  const uint32_t id = frame.id;
  if (has_said_hello_ == std::holds_alternative<Hello>(frame.body)) throw broken_frame("hello must come first, once");
  // An execution is queued before it is sent, so any frame about it finds it here.
  adopt_incoming();
  const auto on_executed = [&](const Executed& executed) {
    if (!executions_.on_executed(id, executed)) return;
    has_worked_ = has_new_work_ = true;
    {
      const std::lock_guard lock(mutex_);
      open_--;
    }
    changed_.notify_all();
  };
  const auto on_end = [&](const End& end) {
    if (end.error) answer(id, {end.error, "", 0, false});
    executions_.on_end(id, end);
  };
  const auto on_free = [&](Free) {
    if (!channel_->pool() || !channel_->pool()->free(id)) throw broken_frame("it frees a slot that is not in use");
  };
  const auto on_log = [&](const Log& line) {
    using Level = triton::LogLevel;
    constexpr Level levels[] = {Level::verbose, Level::info, Level::warning, Level::error};
    model_.log(levels[line.level], line.text);
  };
  const auto on_sources = [&](const message::Sources& sources) {
    const std::lock_guard lock(mutex_);
    if (!questions_.empty()) sources_.emplace_back(sources.fields);
  };
  const Overloaded handlers{
      [&](const Hello& hello) { on_hello(hello); },
      [&](const Loaded& loaded) { answer(id, {{}, std::string(loaded.config), 0, loaded.has_is_ready}); },
      [&](const Initialized& ready) { answer(id, {{}, "", ready.concurrency, ready.decoupled}); },
      [&](const message::Answer& given) { answer(id, {{}, std::string(given.json), 0, false}); },
      [&](const Response& response) { executions_.on_response(id, response); },
      [&](const Infer& infer) { executions_.on_infer(id, infer); },
      [&](const Credit& credit) { executions_.on_credit(id, credit); },
      [&](const Cancel& cancel) { executions_.on_cancel(id, cancel); },
      [&](const Operation& operation) { model_.backend.operations.start(model_.server, channel_, id, operation); },
      [&](const Metric& update) { on_metric(id, update); },
      [&](const Crash& crash) { crash_ = crash.cause; },
      on_executed, on_end, on_free, on_log, on_sources,
  };
  std::visit(handlers, frame.body);
}

void ModelProcess::answer(uint32_t id, Answer given) {
  const std::lock_guard lock(mutex_);
  const auto question = questions_.find(id);
  if (question == questions_.end()) return;
  question->second = std::move(given);
  changed_.notify_all();
}

void ModelProcess::on_hello(const message::Hello& hello) {
  if (!is_supported_node(hello.node_version)) {
    throw Failure(Code::unavailable, "its Node.js is " + std::string(hello.node_version.substr(0, 20)));
  }
  has_said_hello_ = true;
  if (hello.version == channel_version) return;
  throw Failure(Code::unavailable, "@x/runtime speaks version " + std::to_string(hello.version) +
                                       " of the channel, and libtriton_node.so version " +
                                       std::to_string(channel_version) +
                                       "; write the backend's folder again with `xinfer backend install`");
}

void ModelProcess::on_metric(uint32_t id, const message::Metric& update) {
  double value = 0;
  Outcome failure = attempt([&] { value = model_.backend.metrics.apply(update); });
  if (failure) failure->message = "cannot use metric " + quote(update.name) + ": " + failure->message;
  if (update.action == message::Metric::read) {
    channel_->send(failure ? end_frame(id, failure) : answer_frame(id, json_number(value)));
  } else if (failure && refused_metrics_.emplace(update.name).second) {
    model_.log(triton::LogLevel::error, failure->message);
  }
}

}  // namespace xinfer
